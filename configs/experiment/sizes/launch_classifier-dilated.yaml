# The size of the dilated network in experiment=launch_classifier.
width: 128
dilations: []
members: 4
context: 11
