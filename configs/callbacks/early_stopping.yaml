# Also stops when the validation loss no longer falls.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val_loss
  mode: min
  patience: 3
  check_on_train_epoch_end: false  # so that last.ckpt holds its count for a resume
