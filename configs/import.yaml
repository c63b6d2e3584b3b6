root: null  # data/captured
max_bytes: 8589934592  # the largest profile, after decompression
