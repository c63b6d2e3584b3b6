# Seeded programs of several operations: how many of each kind.
module: tracegen.workloads.composed
chain: 80
overlap: 40
transformer: 20
convnet: 20
seed: 0
