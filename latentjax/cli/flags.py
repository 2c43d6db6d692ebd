"""absl flags made from option dataclasses, and the handling of errors that every launch shares."""

import dataclasses
import logging
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from absl import flags

from latentjax.errors import InputError

_DEFINE = {str: flags.DEFINE_string, int: flags.DEFINE_integer, float: flags.DEFINE_float, bool: flags.DEFINE_bool}


@dataclass(frozen=True)
class Command:
    """`run` is called with the flags that were given, as keywords. Its docstring is the command's help.

    Attributes:
        groups: Dataclasses whose fields are the flags.
        hidden: Fields of those that are not flags of this command.
    """

    run: Callable[..., None]
    groups: Sequence[type]
    hidden: Sequence[str] = ()

    @property
    def summary(self) -> str:
        return (self.run.__doc__ or "").strip()

    def fields(self, group: type | None = None) -> Iterator[dataclasses.Field]:
        for each in [group] if group else self.groups:
            yield from (field for field in dataclasses.fields(each) if field.name not in self.hidden)

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        values = flags.FlagValues()
        for field in self.fields():
            define: Any = flags.DEFINE_list if get_origin(field.type) is tuple else _DEFINE[_scalar(field)]
            define(field.name, None, field.metadata["help"], flag_values=values, module_name=__name__)
        try:
            _, *rest = values(["", *arguments])
        except flags.Error as error:
            raise InputError(f"{str(error).rstrip('.?')}. --help lists the flags.") from None
        if rest:
            raise InputError(f"'{rest[0]}' belongs to no flag. Put a value with spaces in quotes.")
        options = {}
        for field in self.fields():
            if values[field.name].present:
                options[field.name] = _typed(field, values[field.name].value)
            elif field.default is dataclasses.MISSING:
                raise InputError(f"--{field.name} is needed: {field.metadata['help']}")
        return options

    def help(self, name: str) -> str:
        needed = [field.name for field in self.fields() if field.default is dataclasses.MISSING]
        lines = [f"usage: {name} {''.join(f'--{flag} {flag.upper()} ' for flag in needed)}[flags]", "", self.summary]
        for group in self.groups:
            lines.append("")
            for field in self.fields(group):
                text = field.metadata["help"] + _default(field)
                lines += textwrap.wrap(text, 100, initial_indent=f"  --{field.name:<20}", subsequent_indent=" " * 24)
        return "\n".join([*lines, "", f"  --{'flagfile':<20}Read flags from a file, one on each line."])

    def launch(self, name: str, arguments: Sequence[str]) -> int:
        """Runs the command, and gives its exit status."""
        if {"--help", "-h"} & set(arguments):
            print(self.help(name))
            return 0
        log = logging.getLogger("latentjax")
        handler = logging.StreamHandler()
        log.addHandler(handler)
        log.propagate = False
        try:
            self.run(**self.parse(arguments))
        except (InputError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            return 130
        finally:
            log.removeHandler(handler)
            log.propagate = True
        return 0


def _scalar(field: dataclasses.Field) -> Any:
    """`int` for `int`, `int | None` and `tuple[int, ...]` alike."""
    return (get_args(field.type) or [field.type])[0]


def _typed(field: dataclasses.Field, value: Any) -> Any:
    try:
        return tuple(map(_scalar(field), value)) if isinstance(value, list) else value
    except ValueError:
        kind = "whole numbers" if _scalar(field) is int else "numbers"
        raise InputError(f"--{field.name} takes {kind} with commas between, not '{','.join(value)}'.") from None


def _default(field: dataclasses.Field) -> str:
    default = field.default
    if default is dataclasses.MISSING or default is None or default is False or default == ():
        return ""
    return f" [{','.join(map(str, default)) if isinstance(default, tuple) else default}]"
