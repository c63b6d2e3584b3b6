# The size of the dilated network in experiment=l1_classifier and experiment=l2_classifier.
context: 3
