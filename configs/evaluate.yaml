ckpt: null  # a checkpoint, or the folder of a run or a sweep; the newest under runs/
architecture: null  # module.Class, if the checkpoint was trained with your own architecture
root: null  # the corpus that the model was trained on
part: test  # or val, train, all
out: null  # the folder of the checkpoint or the sweep
figures: png  # or pdf, svg
importance: false  # true writes importance.csv: how far the scores fall when each channel is shuffled
max_array_bytes: 1073741824  # the largest array in an .npz
