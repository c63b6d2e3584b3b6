out: null  # for a trace: a .png, .pdf or .svg file, or a folder; runs/<time>
ckpt: null  # a checkpoint or a run's folder, to add that model's answer and its reasons
architecture: null  # module.Class, if the checkpoint was trained with your own architecture
root: null  # the corpus with the model's training traces; the one that its run names
max_array_bytes: 1073741824  # the largest array in an .npz
