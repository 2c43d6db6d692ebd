"""Dataclasses whose fields are both keyword options and command-line flags."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from latentjax.errors import InputError

# Reading options that decide what the network sees, so that new data is read with the model's own.
FIXED_BY_MODEL = ("inputs", "ignore", "triplets", "categorical")
# What a value must be, in words, and the test of it.
Requirement = tuple[str, Callable[[Any], object]]


def option(default: Any, text: str) -> Any:
    """A dataclass field that is also a command-line flag, with `text` as its help."""
    return dataclasses.field(default=default, metadata={"help": text})


def required(text: str) -> Any:
    """A field that is a flag which must be given, with `text` as its help."""
    return dataclasses.field(metadata={"help": text})


def one_of(*choices: Any) -> Requirement:
    return " or ".join(str(choice) for choice in choices if choice), choices.__contains__


def between(low: float, high: float) -> Requirement:
    return f"from {low:,} to {high:,}", lambda value: low <= value <= high


def check_options(options: object, requirements: Mapping[str, Requirement]) -> None:
    """Each value of a tuple must meet the requirement, and it may be empty only if its default is."""
    for name, (requirement, holds) in requirements.items():
        value = getattr(options, name)
        values = value if isinstance(value, tuple) else (value,)
        if not all(map(holds, values)) or (not values and getattr(type(options), name)):
            raise InputError(f"--{name} must be {requirement}, but is {value!r}.")


def split_options(options: Mapping[str, Any], *kinds: type) -> list[dict[str, Any]]:
    """Shares keyword options out among the dataclasses `kinds`. A list or a lone value may stand for a tuple."""
    fields = {field.name: (at, field) for at, kind in enumerate(kinds) for field in dataclasses.fields(kind)}
    shares: list[dict[str, Any]] = [{} for _ in kinds]
    for name, value in options.items():
        if name not in fields:
            raise InputError(f"There is no option '{name}' here. There are: {', '.join(sorted(fields))}.")
        at, field = fields[name]
        if isinstance(field.default, tuple):
            value = (value,) if isinstance(value, str | int | float) else tuple(value)
        if value is not None and field.type in (tuple[str, ...], str, str | None):
            value = tuple(map(str, value)) if isinstance(value, tuple) else str(value)
        shares[at][name] = value
    return shares
