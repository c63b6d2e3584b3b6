"""Nsight Compute: its reports, and the CSV and console text made from them."""
