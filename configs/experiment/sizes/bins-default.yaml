# @package _global_
defaults:
  - bins-dilated
