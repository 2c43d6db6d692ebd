"""The error that the command line reports as a message, with no traceback."""


class InputError(ValueError):
    """Something the user can put right. The message names the file, the place and the remedy."""
