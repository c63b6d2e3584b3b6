defaults:
  - train  # root, out, seed, experiment=NAME and the rest: see `tracegen train --help`
  - _self_

models: [majority, rhythm, logistic, trees, minirocket, tracegen]
seeds: 3  # how often our model is trained on each split
folds: null  # by the corpus's size; 1 is its own split, and N is grouped cross-validation
leave_out: true  # train again without each workload source
predictions: null  # a CSV file of someone else's answers
