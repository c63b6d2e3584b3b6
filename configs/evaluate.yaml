ckpt: null  # the newest runs/*/model.ckpt
architecture: null  # module.Class, if the checkpoint was trained with your own architecture
root: null  # the corpus that the model was trained on
part: test  # or val, train, all
out: null  # the checkpoint's folder
max_array_bytes: 1073741824  # the largest array in an .npz
