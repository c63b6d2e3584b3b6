defaults:
  - _self_
  - data: default  # or simulated; used where root is not given
  - split: grouped  # used where the corpus has no split
  - model: default
  - trainer: cpu  # arguments of Lightning's Trainer, such as trainer.max_epochs
  - experiment: l2_classifier

root: null
out: null  # runs/<time>
resume: false  # continue from last.ckpt in out, or in the newest run
seed: 0
steps: bins  # or launches
channels: auto  # counters, launch, or the richest set that every trace has
max_array_bytes: 1073741824  # the largest array in an .npz

fit:
  target: l2  # the level whose validation macro-F1 picks the best epoch
  l2_weight: 1.0  # the L2 loss's weight beside the L1 loss
  balance: 0.5  # 0 weights all steps alike, 1 all classes
  learning_rate: 0.004
  weight_decay: 0.05
  batch_size: 32
  crop: 128  # steps per training example
  min_crops: 2048  # examples per epoch, where the corpus has fewer traces
  patience: 10  # epochs without a better score before training stops
