# Another name for model=dilated.
defaults:
  - dilated
