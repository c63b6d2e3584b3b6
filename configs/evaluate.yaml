ckpt: null  # the newest runs/*/model.ckpt
root: null  # the corpus that the model was trained on
part: test  # or val, train, all
out: null  # the checkpoint's folder
max_array_bytes: 1073741824  # the largest array in an .npz
