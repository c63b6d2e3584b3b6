# The public KernelSight corpus in data/kernelsight, downloaded on first use. It keeps its official split,
# which leaks, unless split=grouped is given.
name: kernelsight
