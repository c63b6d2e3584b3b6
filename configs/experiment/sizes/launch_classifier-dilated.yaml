# @package _global_
# The dilated network in experiment=launch_classifier.
model:
  width: 128
  dilations: []
  members: 4
  context: 11
