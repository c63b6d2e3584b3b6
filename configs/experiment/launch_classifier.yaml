# @package _global_
# Labels each launch from what any PyTorch profile records.
defaults:
  - override /sizes: launch_classifier  # a larger dilated network; other architectures keep their size

steps: launches
channels: launch
trainer:
  max_epochs: 5
fit:
  target: l1
  l2_weight: 0.5
  batch_size: 64
  min_crops: 6400
  splice: 0.0
  swap: 0.2
  drop_channels: 0.1
