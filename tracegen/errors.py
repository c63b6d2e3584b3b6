"""The error for a mistake that the user can mend."""


class InputError(ValueError):
    """Bad input. The message is one line with the cause and the remedy; commands exit with status 2."""
