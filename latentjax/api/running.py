"""A run: training that hosts can share, and that survives being killed."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from latentjax.config.evaluation import Folding
from latentjax.config.options import take_options
from latentjax.config.running import Running
from latentjax.errors import InputError
from latentjax.runtime import hosts, machine
from latentjax.runtime.outputs import PathLike, check_free
from latentjax.training.checkpoints import KeptRun


@contextmanager
def open_run(command: str, out: PathLike | None, options: dict[str, Any], folding: Folding) -> Iterator[KeptRun]:
    """Takes the fields of `Running` out of `options`. The run's `out` is None on a host that does not write."""
    running = Running(**take_options(options, Running))
    if out is None and (running.resume or running.keep_checkpoints):
        raise InputError("Checkpoints lie beside `out`, so `resume` and `keep_checkpoints` need it.")
    machine.keep_compiled_code()
    hosts.join(running)
    check_free(out := out if hosts.is_first() else None)
    place = None if out is None else Path(out).resolve()
    run = KeptRun(place, {"command": command, "folding": dataclasses.asdict(folding)}, running)
    try:
        yield run
    finally:
        run.end()
    run.succeed()
    hosts.meet()
