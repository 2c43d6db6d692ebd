"""`latentjax train`."""

from dataclasses import dataclass
from typing import Any

import latentjax
from latentjax.cli.flags import Command
from latentjax.cli.printing import print_prototypes
from latentjax.options import required
from latentjax.reading import Reading
from latentjax.run_options import Running
from latentjax.settings import Settings


@dataclass
class Flags:
    data: str = required("A folder <label>/<subject>/<modality>, a BIDS folder or a table.")
    out: str = required("New folder for the model.")


def run(**options: Any) -> None:
    """Train a model with its prototypes."""
    print_prototypes(latentjax.train(**options), options["out"])


COMMAND = Command(run, (Flags, Reading, Settings, Running))
