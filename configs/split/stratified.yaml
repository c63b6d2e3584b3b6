# KernelSight's rule. It leaks: variants of one problem land on both sides.
name: stratified
max_per_class: null
