defaults:
  - _self_
  - data: default  # or public, public_counters, simulated, kernelsight; used where root is not given
  - split: auto  # the corpus's own, or a new grouped one; grouped or stratified refuses a corpus with another
  - model: dilated  # or gru, transformer, or your own, with --config-dir
  - trainer: cpu  # or gpu, ddp: arguments of Lightning's Trainer, such as trainer.max_epochs
  - logger: csv  # or tensorboard, none
  - callbacks: default  # or early_stopping, every_epoch
  - optional sizes: none  # set by an experiment, to choose a file in experiment/sizes for the architecture
  - optional experiment/sizes@model: ${sizes}-${model}
  - experiment: l2_classifier

root: null
out: null  # runs/<time>
init: null  # fine-tune this model: a checkpoint, a run's folder, or shipped; it sets model, steps, channels and without
architecture: null  # module.Class, if the model of init was trained with your own architecture
resume: false  # continue from last.ckpt in out, or in the newest run
folds: null  # N trains on every trace, and calibrates by cross-validation in N folds
seed: 0
steps: bins  # or launches
channels: auto  # or counters, throughput, launch; several are joined by +
without: null  # channels to leave out: a name, a glob with * and ?, or a list, as in 'without=[sass_*,pipe: fma]'
max_array_bytes: 1073741824  # the largest array in an .npz

fit:
  target: l2  # the level whose validation macro-F1 picks the best epoch
  l2_weight: 1.0  # the L2 loss's weight beside the L1 loss
  balance: 0.5  # 0 weights all steps alike, 1 all classes: a class weighs its share to the power -balance
  learning_rate: 0.02
  fine_tuning_rate: 0.001  # the learning rate with init=; a fit.learning_rate on the command line sets it too
  weight_decay: 0.05
  batch_size: 320  # crops per batch
  reach: 3  # the least number of rows on each side of a crop's centre; a model with a larger reach gets that
  min_crops: 32000  # the least number of crops per epoch; a large corpus gets eight per trace
  splice: 0.5  # the share of crops that are joined to the one before
  swap: 0.0  # the share of rows that are replaced by another row of the same L1 class
  drop_channels: 0.3  # the share of crops that lose some of their channels
  patience: 10  # epochs without a better score before training stops
  sure_accuracy: 0.9  # the validation accuracy of the answers that are not unsure
  crops_per_configuration: 0.0  # for launches: an epoch has at least this many crops per distinct configuration
  repeats: 0.0  # launches that differ only in duration weigh their number to this power, all together
  group_balance: 0.0  # as balance, for groups: 0 leaves them their weights, 1 weights all alike
  vary: 1.0  # the share of crops that are varied as by another run, GPU or problem size
