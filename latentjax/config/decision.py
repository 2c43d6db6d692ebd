"""From probabilities to a diagnosis: the operating point."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from latentjax.config.options import Options, option
from latentjax.errors import InputError

TARGETS = ("sensitivity", "specificity", "threshold")


@dataclasses.dataclass(frozen=True)
class OperatingPoint(Options):
    """At most one of `TARGETS` is set, and it is about the positive class."""

    decision: Literal["balanced", "likeliest"] = option(
        "balanced",
        "balanced weighs the classes equally. likeliest names the most probable, and so favours common ones.",
    )
    sensitivity: float | None = option(None, "Decide so as to find this share of the positive class, such as 0.9.")
    specificity: float | None = option(None, "Decide so as to clear this share of the others, such as 0.9.")
    threshold: float | None = option(None, "Name the positive class, of two, from this probability on.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(given := [name for name in TARGETS if getattr(self, name) is not None]) > 1:
            raise InputError(f"--{given[0]} and --{given[1]} each set the operating point. Leave one out.")
        if given and not 0 < (value := getattr(self, given[0])) < 1:
            raise InputError(f"--{given[0]} must be between 0 and 1, such as 0.9 for 90%, but is {value}.")

    @property
    def target(self) -> str | None:
        return next((name for name in TARGETS if getattr(self, name) is not None), None)


Point = TypeVar("Point", bound=OperatingPoint)


def overridden(settings: Point, options: Mapping[str, Any]) -> Point:
    """With `options`. An operating point among them replaces the one that was set."""
    cleared: dict[str, Any] = dict.fromkeys(TARGETS) if {"decision", *TARGETS} & set(options) else {}
    return dataclasses.replace(settings, **cleared | dict(options))


def check_operating_point(
    point: OperatingPoint, classes: tuple[str, ...], positive: str | None, held_out: bool
) -> None:
    if point.target and positive is None:
        raise InputError(f"--{point.target} is about one class. Name it with --positive: {', '.join(classes)}.")
    if point.target == "threshold" and len(classes) > 2:
        raise InputError("--threshold is for two classes. With more, use --sensitivity or --specificity.")
    if point.target in ("sensitivity", "specificity") and not held_out:
        raise InputError(
            f"--{point.target} is set on the answers of inner folds, and there are none. Use --threshold, or train "
            "with this version and with --inner_folds of 2 or more."
        )
