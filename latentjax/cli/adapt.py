"""`latentjax adapt`."""

from dataclasses import dataclass
from typing import Any

import latentjax
from latentjax.adapt_settings import FIXED_BY_TEACHER, AdaptSettings
from latentjax.cli.flags import Command
from latentjax.cli.printing import print_prototypes
from latentjax.options import required
from latentjax.reading import Reading
from latentjax.settings import Settings


@dataclass
class Flags:
    teacher: str = required("The teacher's folder. It is left untouched.")
    data: str = required("The clinic's own subjects, with labels.")
    out: str = required("New folder for the student.")


def run(**options: Any) -> None:
    """Train a student on fewer --inputs that answers with the teacher's prototypes.

    Options for reading and training default to the teacher's own.
    """
    print_prototypes(latentjax.adapt(**options), options["out"])


COMMAND = Command(run, (Flags, AdaptSettings, Reading, Settings), (*FIXED_BY_TEACHER, "triplets", "categorical"))
