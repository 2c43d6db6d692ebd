"""`latentjax COMMAND --flag ...`. Nothing heavy is imported until a command runs."""

import io
import os
import sys
from collections.abc import Sequence

from latentjax.cli.commands import COMMANDS


def overview() -> str:
    listing = "\n".join(f"  {name:<16}{command.summary.splitlines()[0]}" for name, command in COMMANDS.items())
    return (
        f"usage: latentjax COMMAND [flags]\n\n{listing}\n\n"
        "latentjax COMMAND --help lists its flags. Research software, not a medical device."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python's docs advise this, so that its last flush is silent too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _run(arguments: Sequence[str] | None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("--help", "-h", "help"):
        print(overview())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(version("latentjax"))
        return 0
    if name.replace("-", "_") not in COMMANDS:
        print(f"error: there is no command '{name}'. There are: {', '.join(COMMANDS)}.", file=sys.stderr)
        return 1
    return COMMANDS[name.replace("-", "_")].launch(f"latentjax {name}", rest)
