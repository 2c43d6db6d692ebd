"""Options of an evaluation."""

from dataclasses import dataclass

from latentjax.config.options import Options, option
from latentjax.errors import InputError


@dataclass(frozen=True)
class Scoring(Options):
    """What is reported, in `evaluate` and `cross_validate` alike."""

    prevalence: float | None = option(None, "Also give predictive values at this prevalence, such as 0.02.")
    permutations: int = option(0, "Test the AUC against this many shuffles of the labels, such as 199.", 0, 10_000)
    baselines: bool = option(True, "Compare with simpler methods. --nobaselines leaves them out.")
    importance: bool = option(True, "Measure which inputs the model relies on. --noimportance leaves that out.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prevalence is not None and not 0 < self.prevalence < 1:
            raise InputError(f"--prevalence must be between 0 and 1, such as 0.02 for 2%, but is {self.prevalence}.")


@dataclass(frozen=True)
class Folding(Options):
    """How `cross_validate` splits the subjects."""

    folds: int = option(5, "Folds of the cross-validation.", 2, 100)
    repeats: int = option(3, "How often it is repeated, with other folds and seeds.", 1, 100)
    by_site: bool = option(False, "Leave one site out at a time, in place of --folds. Needs --site.")
    learning_curve: bool = option(False, "Also train on parts of each fold, to see if more subjects would help.")
