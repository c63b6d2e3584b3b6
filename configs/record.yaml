defaults:
  - predict  # ckpt, labels, rules and out: see `tracegen predict --help`
  - _self_

launches: 500  # how many kernel launches to profile; ncu replays each several times
skip: 0  # launches to skip first, such as those of a warm-up
stop: false  # true ends the program once they are profiled
cache_control: all  # all flushes the GPU's caches before each of ncu's replay passes; none keeps them warm
