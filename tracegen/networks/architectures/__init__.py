"""The architectures, and the protocol that they share with a user's own. See docs/training.md."""
