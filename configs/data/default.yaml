# data/captured if it can be split, else the simulated starter.
name: default
