"""The only code that knows a corpus's paths: storage, groups and splits."""
