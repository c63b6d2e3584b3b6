# metrics.csv in the run's folder, with a row per epoch. The evaluation report draws its curves from it.
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: ${out}
  name: ""
  version: ""
