ckpt: null  # the shipped model that fits the file's channels
architecture: null  # module.Class, if the checkpoint was trained with your own architecture
labels: auto  # operator, twin, name, then model; or model, for the model alone
rules: null  # a YAML file of your own rules, such as {kernels: {"my_attn*": attention}}
capture: null  # a profile of the capture of the CUDA graphs, or a folder of them; its operators go to the replays
step: null  # a step's number, to limit everything to that step
max_slowdown: null  # with two files, such as 0.05: exit status 1 if the second's steps are over 5% longer
out: null  # runs/<time>; with several files, a folder in it for each
max_bytes: 8589934592  # the largest profile, after decompression
max_array_bytes: 1073741824  # the largest array in an .npz
