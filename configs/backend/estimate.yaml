# Simulated traces; needs no GPU.
name: estimate
