defaults:
  - predict  # ckpt, labels, rules and out: see `tracegen predict --help`
  - _self_

launches: 500  # how many to profile; each is replayed several times
skip: 0  # launches to pass over first, such as those of a warm-up
stop: false  # true ends the program once they are profiled
cache_control: all  # flush the caches before each of ncu's replay passes; or none
