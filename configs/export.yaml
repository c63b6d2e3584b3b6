defaults:
  - _self_
  - split: grouped  # or stratified; used only if the corpus has no split yet

root: null  # the corpus; data/captured, or data/estimated if only that exists
out: null  # a new or empty folder outside the corpus; required
licence: null  # for the data card; must be a Hugging Face licence id, such as cc-by-4.0, and is not checked
hide: []  # further words to take out, in any case, such as the names of other hosts: hide=[node17,alice]
keep_groups: false  # keep the group names of imported profiles, except those with a host name, a path or a word in hide
seed: 0  # of the split
max_array_bytes: 1073741824  # the largest array in an .npz
