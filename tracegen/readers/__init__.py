"""Turns profilers' files into Recordings."""
