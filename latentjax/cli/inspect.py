"""`latentjax inspect`."""

from dataclasses import dataclass
from typing import Any

import latentjax
from latentjax.cli.flags import Command
from latentjax.options import option, required
from latentjax.reading import Reading


@dataclass
class Flags:
    data: str = required("A folder <label>/<subject>/<modality>, a BIDS folder or a table.")
    out: str | None = option(None, "New folder for full lists, and contact sheets of what the network sees.")


def run(**options: Any) -> None:
    """Show what is read from the data, and what is left out and why."""
    print(latentjax.inspect(**options))


COMMAND = Command(run, (Flags, Reading))
