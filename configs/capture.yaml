defaults:
  - _self_
  - kernel: ops
  - backend: ???

only: null  # a glob over variant names
root: null  # data/estimated
