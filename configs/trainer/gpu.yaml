defaults:
  - cpu

accelerator: gpu
devices: 1
