"""Recordings, channel sets, binning and the npz format."""
