# The settings of a tracegen run.
root: /example/corpus
out: run
resume: false
folds: null
seed: 0
steps: bins
channels: auto
max_array_bytes: 1073741824
fit:
  target: l2
  l2_weight: 1.0
  balance: 0.5
  learning_rate: 0.005
  weight_decay: 0.05
  batch_size: 160
  reach: 3
  min_crops: 160
  splice: 0.5
  swap: 0.0
  drop_channels: 0.3
  patience: 10
  sure_accuracy: 0.9
  crops_per_configuration: 0.0
  repeats: 0.0
  group_balance: 0.0
  vary: 1.0
data:
  name: default
split:
  name: grouped
  max_per_class: null
model:
  _target_: tracegen.networks.architectures.gru.GRU
  width: 4
  layers: 1
  reach: 7
trainer:
  accelerator: cpu
  max_epochs: 1
  gradient_clip_val: 1.0
logger:
  csv:
    _target_: lightning.pytorch.loggers.CSVLogger
    save_dir: ${out}
    name: ''
    version: ''
callbacks: {}
