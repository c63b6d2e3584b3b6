# Stratified by dominant L2 class, with every group on one side, at about 80/10/10.
name: grouped
max_per_class: null
