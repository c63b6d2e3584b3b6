# Timeline and counters; needs a GPU, ncu and counter permission.
name: nsight
