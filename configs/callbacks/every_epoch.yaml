# Keeps a checkpoint of every epoch. Their confidence is not calibrated.
every_epoch:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${out}/epochs
  filename: "{epoch}"
  auto_insert_metric_name: false
  save_top_k: -1
  save_on_train_epoch_end: true
