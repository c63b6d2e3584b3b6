# @package _global_
# Labels each launch from what any PyTorch profile records.
steps: launches
channels: launch
fit:
  target: l1
