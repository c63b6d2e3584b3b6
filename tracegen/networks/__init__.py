"""The architectures, what they read, and trained models with their checkpoints."""
