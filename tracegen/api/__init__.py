"""One function per command, which the command line and the names at the top of the package both call."""
