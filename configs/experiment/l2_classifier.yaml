# @package _global_
# Time bins, chosen by L2 macro-F1.
defaults:
  - override /sizes: bins  # the dilated network gets a short GRU; other architectures keep their size

steps: bins
fit:
  target: l2
