"""CUTLASS and CUDA kernels as workloads, and the means to compile and call them."""
