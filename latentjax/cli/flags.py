"""absl flags made from option dataclasses, and the handling of errors that every launch shares."""

import dataclasses
import logging
import signal
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from absl import flags

from latentjax.config.options import convert, item_type
from latentjax.errors import InputError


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
            define: Any = flags.DEFINE_bool if item_type(field) is bool else flags.DEFINE_string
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
                options[field.name] = convert(field, values[field.name].value)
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
        if threading.current_thread() is threading.main_thread():
            # So that `kill` and a scheduler's time limit clean up as an interrupt does.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            self.run(**self.parse(arguments))
        except BrokenPipeError:
            raise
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


def _default(field: dataclasses.Field) -> str:
    default = field.default
    if default is dataclasses.MISSING or default is None or default is False or default == ():
        return ""
    return f" [{','.join(map(str, default)) if isinstance(default, tuple) else default}]"
