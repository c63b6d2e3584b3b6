"""Training a model with Lightning: its data, augmentation, loss and cross-validation."""
