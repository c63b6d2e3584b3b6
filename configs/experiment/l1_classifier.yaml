# @package _global_
# Time bins, chosen by L1 macro-F1.
steps: bins
fit:
  target: l1
  l2_weight: 0.25
