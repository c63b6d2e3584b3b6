"""One small module per command: read the settings, call the library, print."""
