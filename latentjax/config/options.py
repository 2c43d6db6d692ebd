"""Dataclasses whose fields are both keyword options and command-line flags. Pydantic checks their values."""

import csv
import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Annotated, Any, Literal, get_args, get_origin

from latentjax.errors import InputError

_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def option(default: Any, text: str, low: float | None = None, high: float | None = None) -> Any:
    """A field with `text` as its flag's help. Its value, or each value of a tuple, must be from `low` to `high`."""
    return dataclasses.field(default=default, metadata={"help": text, "low": low, "high": high})


def required(text: str) -> Any:
    """A field whose flag must be given."""
    return option(dataclasses.MISSING, text)


@dataclasses.dataclass(frozen=True)
class Options:
    """Turns each field into its declared type, or raises `InputError`."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                object.__setattr__(self, field.name, convert(field, value))


def convert(field: dataclasses.Field, value: Any) -> Any:
    """`value` as the type of `field`. A tuple may be given as a sequence, one value, or text with commas."""
    many, limits = get_origin(field.type) is tuple, (field.metadata["low"], field.metadata["high"])
    if value is None and field.default is None:
        return None
    given = _plain(value)
    if many and isinstance(given, str):
        given = split_list(given)
    values = given if many and isinstance(given, Iterable) else [given]
    kind, values = item_type(field), [_plain(one) for one in values]
    try:
        # A label or a code for missing values may be given as the number or the truth value that it is.
        converted = _validator(kind, *limits)(
            [str(one) if kind is str and isinstance(one, Real) else one for one in values]
        )
    except ValueError:
        expected = " or ".join(get_args(kind)) if get_origin(kind) is Literal else _WORDS[kind]
        expected += " from {:,} to {:,}".format(*limits) if limits[0] is not None else ""
        raise InputError(f"--{field.name} must be {expected}{', or several' * many}, but is {value!r:.100}.") from None
    return converted if many else converted[0]


def split_list(text: str) -> list[str]:
    return [part.strip() for part in next(csv.reader([text.replace("\n", " ")]), ())]


def item_type(field: dataclasses.Field) -> Any:
    """`int` for `int`, `int | None` and `tuple[int, ...]` alike."""
    return field.type if get_origin(field.type) in (None, Literal) else get_args(field.type)[0]


def split_options(options: Mapping[str, Any], *groups: type) -> list[dict[str, Any]]:
    """Shares keyword options out among the dataclasses `groups`, each converted to its field's type."""
    fields = {field.name: (at, field) for at, group in enumerate(groups) for field in dataclasses.fields(group)}
    shares: list[dict[str, Any]] = [{} for _ in groups]
    for name, value in options.items():
        if name not in fields:
            raise InputError(f"There is no option '{name}' here. There are: {', '.join(sorted(fields))}.")
        at, field = fields[name]
        shares[at][name] = convert(field, value)
    return shares


def take_options(options: dict[str, Any], group: type) -> dict[str, Any]:
    """Removes the fields of `group` from `options`, and returns them."""
    return {field.name: options.pop(field.name) for field in dataclasses.fields(group) if field.name in options}


def _plain(value: Any) -> Any:
    """Paths, and NumPy's numbers and arrays, as Python's own types."""
    return os.fspath(value) if isinstance(value, os.PathLike) else getattr(value, "tolist", lambda: value)()


@functools.cache
def _validator(kind: Any, low: float | None, high: float | None) -> Any:
    from pydantic import Field, TypeAdapter

    values: Any = tuple[Annotated[kind, Field(ge=low, le=high)], ...]  # type: ignore[misc]
    return TypeAdapter(values).validate_python
