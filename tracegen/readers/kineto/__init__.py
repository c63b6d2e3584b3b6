"""Reads the JSON that the PyTorch profiler (Kineto) exports."""
