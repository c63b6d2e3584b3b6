root: null  # data/captured
label: null  # an L1 or L2 class, declared for every launch
labels: null  # names lets kernel names label what operators do not; operators, the default, does not
group: null  # files of one group stay on one side of a split; by default each file is its own
max_bytes: 8589934592  # the largest profile, after decompression
