# The size of the dilated network in experiment=launch_classifier.
width: 128
members: 8
