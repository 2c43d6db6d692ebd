"""Options of an evaluation. Each field is also a flag of the same name."""

from dataclasses import dataclass

from latentjax.errors import InputError
from latentjax.options import option


@dataclass(frozen=True)
class Scoring:
    """What is reported, in `evaluate` and `cross_validate` alike."""

    prevalence: float | None = option(None, "Also give predictive values at this prevalence, such as 0.02.")
    permutations: int = option(0, "Test the AUC against this many shuffles of the labels, such as 199.")
    baselines: bool = option(True, "Compare with simpler methods. --nobaselines leaves them out.")

    def __post_init__(self) -> None:
        if self.prevalence is not None and not 0 < self.prevalence < 1:
            raise InputError(f"--prevalence must be between 0 and 1, such as 0.02 for 2%, but is {self.prevalence}.")
        _check_range("permutations", self.permutations, 0, 10_000)


@dataclass(frozen=True)
class Folding:
    """How `cross_validate` splits the subjects."""

    folds: int = option(5, "Folds of the cross-validation.")
    repeats: int = option(3, "How often it is repeated, with other folds and seeds.")
    by_site: bool = option(False, "Leave one site out at a time, in place of --folds. Needs --site.")

    def __post_init__(self) -> None:
        _check_range("folds", self.folds, 2, 100)
        _check_range("repeats", self.repeats, 1, 100)


def _check_range(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise InputError(f"--{name} must be from {low} to {high:,}, but is {value}.")
