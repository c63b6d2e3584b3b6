"""Scores and confusion matrices of a model on labelled traces."""
