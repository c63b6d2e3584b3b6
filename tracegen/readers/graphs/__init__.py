"""Gives the kernels of replayed CUDA graphs the operators that were captured."""
