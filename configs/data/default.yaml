# The measured starter and data/captured if they can be split, else the simulated starter.
name: default
