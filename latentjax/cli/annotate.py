"""`latentjax annotate`."""

from dataclasses import dataclass
from typing import Any

import latentjax
from latentjax.cli.flags import Command
from latentjax.cli.printing import print_prototypes
from latentjax.options import required


@dataclass
class Flags:
    model: str = required("The model's folder.")
    annotations: str = required("The file saved from the model's prototypes.html or report.html.")
    out: str = required("New folder for the annotated model.")


def run(**options: Any) -> None:
    """Attach a clinician's notes to the prototypes."""
    print_prototypes(latentjax.annotate(**options), options["out"])


COMMAND = Command(run, (Flags,))
