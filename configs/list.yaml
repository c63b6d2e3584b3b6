defaults:
  - _self_
  - kernel: all

only: null  # a glob over variant names
format: table  # or jsonl
