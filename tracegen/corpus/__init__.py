"""Corpora on disk: their layout, index, groups and splits, and exporting and merging them."""
