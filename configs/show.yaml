out: null  # a .png file or a folder, for a trace; runs/<time>
max_array_bytes: 1073741824  # the largest array in an .npz
