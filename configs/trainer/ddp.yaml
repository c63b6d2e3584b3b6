# One process per device. Under Slurm, devices is --ntasks-per-node and num_nodes is --nodes.
defaults:
  - cpu

accelerator: auto
strategy: ddp
devices: auto
num_nodes: ${oc.decode:${oc.env:SLURM_NNODES,1}}
