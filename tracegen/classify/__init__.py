"""The sequence model: its data, training and scores."""
