"""What a run needs from its surroundings: cache folders, threads and progress bars."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

import jax
import platformdirs
from tqdm.auto import tqdm

DEVICE_AXIS = "devices"
MOVE_CACHE = "Make room there or set LATENTJAX_CACHE to another folder"
Item = TypeVar("Item")
Result = TypeVar("Result")


def cache_folder() -> Path:
    return Path(os.environ.get("LATENTJAX_CACHE") or platformdirs.user_cache_dir("latentjax")).absolute()


def keep_compiled_code() -> None:
    """Turns JAX's compilation cache on, unless the user has set one up."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def cores() -> int:
    """Cores that this process may use; under Slurm that is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def concurrent_programs() -> int:
    """How many compiled programs to run at once.

    On a CPU, small programs side by side use the cores better than one spread over them. With several devices
    it must be one, or their collectives could wait on each other.
    """
    return min(cores(), 8) if jax.default_backend() == "cpu" and jax.device_count() == 1 else 1


def ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map` on threads, in order. Unlike `Executor.map` it runs only a little ahead, so memory stays flat."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # An interrupt does not wait for work that is under way.
        pool.shutdown(wait=False, cancel_futures=True)


def side_by_side(
    what: str, work: Callable[[Item], Result], items: Iterable[Item], threads: int = 0, total: int = 0
) -> Iterator[Result]:
    """`map` for work that runs compiled programs, with a progress bar. Give `threads` only if each uses one device."""
    threads = threads or concurrent_programs()
    with progress(what, total or length_hint(items), "job") as bar:
        # With several devices all programs start from one thread, and so in the same order on each device.
        for result in ahead(work, items, threads) if threads > 1 else map(work, items):
            bar.update()
            yield result


def progress(what: str, total: int, unit: str) -> tqdm:
    """A bar on standard error, for work that lasts. In a log file it is redrawn only now and then."""
    return tqdm(desc=what, total=total, unit=unit, delay=1, leave=False, mininterval=0.2 if os.isatty(2) else 30)


def replicate(tree: Any) -> Any:
    """Puts `tree` on every local device once, so that `pmap` does not copy it at each call."""
    return jax.device_put(tree, jax.NamedSharding(_mesh(), jax.P()))


def share_out(tree: Any) -> Any:
    """Divides each array of `tree` among the local devices, along its first axis."""
    return jax.device_put(tree, jax.NamedSharding(_mesh(), jax.P(DEVICE_AXIS)))


def on_each_device(function: Callable[..., Any], divided: int = 1, shared: int = 0) -> Callable[..., Any]:
    """`function` compiled, with its first `divided` arguments shared out and the next `shared` ones whole."""
    specs = (jax.P(DEVICE_AXIS),) * divided + (jax.P(),) * shared
    return jax.jit(jax.shard_map(function, mesh=_mesh(), in_specs=specs, out_specs=specs[0], check_vma=False))


def _mesh() -> jax.sharding.Mesh:
    return jax.sharding.Mesh(jax.local_devices(), (DEVICE_AXIS,))
