# @package _global_
# The dilated network in experiment=l1_classifier and experiment=l2_classifier: small, since a trace has many bins.
model:
  width: 32
  dilations: []
  context: 3
  overlap: false
fit:
  batch_size: 320
  learning_rate: 0.02
