root: null  # the corpus to add to; data/captured
label: null  # an L1 or L2 class, declared for every launch
labels: null  # names: kernel names label the launches that no operator labels; operators, the default: they do not
group: null  # files of one group stay on one side of a split; the profiles of one program are one group anyway
capture: null  # a profile of the capture of the CUDA graphs, or a folder of them; its operators label the replays
max_bytes: 8589934592  # the largest profile, after decompression
max_array_bytes: 1073741824  # the largest array in an .npz of a corpus that is merged
