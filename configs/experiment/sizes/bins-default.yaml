defaults:
  - bins-dilated
