# @package _global_
defaults:
  - launch_classifier-dilated
