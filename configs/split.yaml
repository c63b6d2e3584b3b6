defaults:
  - _self_
  - split: grouped  # or stratified; both take split.max_per_class=N

root: null  # data/captured, or data/estimated if only that exists
seed: 0
fresh: false  # true splits anew where the split would be extended
max_array_bytes: 1073741824  # the largest array in an .npz
