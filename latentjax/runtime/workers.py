"""Processes for work that holds Python's lock, such as scikit-learn's and matplotlib's. None of them imports JAX."""

import operator
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from latentjax.runtime.machine import cores

MOST_WORKERS, IDLE_SECONDS = 4, 60
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WhenSent:
    """An argument that is made only as its call is sent, so that a queue of calls holds few large arrays."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._make()], 0)


def elsewhere(function: Callable[..., Any], *arguments: Any) -> Future:
    """Starts the call beside this process. Unlike `multiprocessing`, loky does not run the user's script again."""
    from loky import get_reusable_executor

    count = min(max(cores() - 1, 1), MOST_WORKERS)
    return get_reusable_executor(count, timeout=IDLE_SECONDS, env=_ONE_THREAD).submit(function, *arguments)


def import_elsewhere(module: str) -> None:
    """So that a worker is ready by the time that it is needed."""
    elsewhere(exec, f"import {module}", {})
