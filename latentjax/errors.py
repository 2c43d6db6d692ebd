"""The error that the command line reports as a message, with no traceback."""

from collections.abc import Sequence


class InputError(ValueError):
    """Something the user can put right. The message names the file, the place and the remedy."""


class DamagedScan(InputError):
    """A file that cannot be decoded. It stops training, but in prediction only refers its subject."""


def name_some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
