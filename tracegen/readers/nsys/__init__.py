"""Reads what Nsight Systems records."""
