# Stratified by dominant L2 class, with every group on one side.
name: grouped
max_per_class: null
