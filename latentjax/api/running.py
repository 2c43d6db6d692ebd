"""What turns a function that trains into a run: one that hosts can share, and that survives being killed."""

import dataclasses
import functools
import glob
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from latentjax import hosts, runtime
from latentjax.data.sources import Data
from latentjax.errors import InputError
from latentjax.evaluation.options import Folding
from latentjax.options import split_options
from latentjax.outputs import PathLike, check_free, remove_partial
from latentjax.run_options import Running
from latentjax.training.checkpoints import KeptRun, within

Function = TypeVar("Function", bound=Callable[..., Any])


def resumable(function: Function) -> Function:
    """Lets `function(data, out, **options)` take the options of `Running`. It must call `open_study` once."""

    @functools.wraps(function)
    def run_it(data: Data, out: PathLike | None = None, **options: Any) -> Any:
        own = {name: options.pop(name) for name in _names(Running) if name in options}
        running = Running(**split_options(own, Running)[0])
        if out is None and (running.resume or running.keep_checkpoints):
            raise InputError("Checkpoints lie beside `out`, so `resume` and `keep_checkpoints` need it.")
        runtime.keep_compiled_code()
        hosts.join(running)
        place = Path(out).resolve() if out is not None and hosts.is_first() else None
        check_free(place and out)
        folding = Folding(**{name: options[name] for name in _names(Folding) if name in options})
        run = KeptRun(
            place and place.with_name(f"{place.name}.checkpoints"),
            {"command": function.__name__, "folding": dataclasses.asdict(folding)},
            running,
        )
        if place and running.resume:
            remove_partial(place.parent, glob.escape(place.name))
        try:
            with within(run):
                result = function(data, place and out, **options)
        finally:
            run.end()
        if place:
            run.succeed(place)
        hosts.meet()
        return result

    return cast(Function, run_it)


def _names(options: type) -> list[str]:
    return [field.name for field in dataclasses.fields(options)]
