# The simulated starter in data/estimated, built on first use.
name: simulated
