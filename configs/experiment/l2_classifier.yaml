# @package _global_
# Time bins, chosen by L2 macro-F1.
steps: bins
fit:
  target: l2
