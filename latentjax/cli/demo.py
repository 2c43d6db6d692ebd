"""`latentjax demo`."""

from dataclasses import dataclass
from typing import Any

import latentjax
from latentjax.cli.flags import Command
from latentjax.options import option, required
from latentjax.settings import DEFAULT_WEIGHTS


@dataclass
class Flags:
    out: str = required("New folder for the generated data, the models and the reports.")
    seed: int = option(0, "Fixes everything that is random.")
    weights: str = option(DEFAULT_WEIGHTS, "ResNet-50 weights: a Hugging Face name or a folder.")


def run(**options: Any) -> None:
    """Run the whole workflow on synthetic scans and scores."""
    latentjax.demo(**options)


COMMAND = Command(run, (Flags,))
