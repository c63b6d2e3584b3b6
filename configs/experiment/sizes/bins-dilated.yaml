# The size of the dilated network in experiment=l1_classifier and experiment=l2_classifier.
width: 32
dilations: []
context: 3
stride: 5
