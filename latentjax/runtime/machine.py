"""What a run needs from its surroundings: cache folders, threads and progress bars."""

import functools
import os
import re
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import platformdirs
from tqdm.auto import tqdm

DEVICE_AXIS = "devices"
MOVE_CACHE = "Make room there or set LATENTJAX_CACHE to another folder"
Item = TypeVar("Item")
Result = TypeVar("Result")
_here, _lock, _residents = threading.local(), threading.Lock(), dict[tuple, jax.Array]()


def cache_folder() -> Path:
    return Path(os.environ.get("LATENTJAX_CACHE") or platformdirs.user_cache_dir("latentjax")).absolute()


def keep_compiled_code() -> None:
    """Turns JAX's compilation cache on, unless the user has set one up."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        warnings.showwarning = functools.partial(_mend_cache, cache_folder() / "compiled", warnings.showwarning)


def _mend_cache(folder: Path, show: Callable[..., None], message: Any, *details: Any, **more: Any) -> None:
    """JAX only warns of an entry that a kill cut short, and writes it anew once it is gone."""
    if damaged := re.match(r"Error reading persistent compilation cache entry for '([\w<>-]+)'", str(message)):
        for entry in folder.glob(f"{damaged[1]}-*"):
            entry.unlink(missing_ok=True)
    else:
        show(message, *details, **more)


def lean_jit(
    function: Callable[..., Result], static_argnums: Sequence[int] = (), hasty: bool = False
) -> Callable[..., Result]:
    """`jax.jit` that spends less on compiling for a CPU, where that is most of a small study's time.

    The code is as fast. If `hasty`, it compiles in a sixth of the time and runs four times as long.
    """
    plain = jax.jit(function, static_argnums=static_argnums)
    lean = functools.cache(
        lambda: jax.jit(function, static_argnums=static_argnums, compiler_options=_lean_options(hasty))
    )

    def call(*arguments: Any) -> Result:
        # Only the outermost program takes options. Under a caller's `jit`, even a constant is traced.
        inner = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((jax.device_put(0), arguments)))
        return (plain if inner else lean())(*arguments)

    return call


@functools.cache
def _lean_options(hasty: bool) -> dict[str, Any] | None:
    """XLA's options come and go between its versions, so they are tried first."""
    options = {
        "xla_cpu_use_fusion_emitters": False,
        "xla_backend_optimization_level": int(not hasty),
        "xla_llvm_disable_expensive_passes": True,
    }
    try:
        jax.jit(lambda: None, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return None
    return options if jax.default_backend() == "cpu" else None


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


def device_by_device(
    what: str, work: Callable[[Item], Result], items: Sequence[Item], threads: int = 0
) -> Iterator[Result]:
    """`side_by_side`, with the items dealt out to the local devices. In `work`, `working_devices` is that one alone."""
    devices = jax.local_devices()

    def on_its_device(at: int) -> Result:
        with jax.default_device(device := devices[at % len(devices)]):
            _here.device = device
            try:
                return work(items[at])
            finally:
                del _here.device

    return side_by_side(what, on_its_device, range(len(items)), max(threads or concurrent_programs(), len(devices)))


def working_devices() -> tuple[Any, ...]:
    """Those of all hosts, among which one program's batch is shared out."""
    return (_here.device,) if hasattr(_here, "device") else tuple(jax.devices())


def resident(array: np.ndarray) -> jax.Array:
    """`replicate`, but only once for as long as `array` lives, however many networks train on it."""
    key = id(array), _own_devices()
    with _lock:
        if key not in _residents:
            # A copy, since on a CPU the result could otherwise keep `array` alive.
            _residents[key] = replicate(np.array(array))
            weakref.finalize(array, _residents.pop, key, None)
        return _residents[key]


def progress(what: str, total: int, unit: str) -> tqdm:
    """A bar on standard error, for work that lasts. A log file gets none."""
    return tqdm(desc=what, total=total, unit=unit, delay=1, leave=False, disable=None)


def replicate(tree: Any) -> Any:
    """Puts `tree` on each of this host's `working_devices` once, so that `pmap` does not copy it at each call."""
    return jax.device_put(tree, jax.NamedSharding(_mesh(), jax.P()))


def share_out(tree: Any) -> Any:
    """Divides each array of `tree` among the local devices, along its first axis."""
    return jax.device_put(tree, jax.NamedSharding(_mesh(), jax.P(DEVICE_AXIS)))


def on_each_device(function: Callable[..., Any], divided: int = 1, shared: int = 0) -> Callable[..., Any]:
    """`function` compiled, with its first `divided` arguments shared out and the next `shared` ones whole."""
    specs = (jax.P(DEVICE_AXIS),) * divided + (jax.P(),) * shared
    return jax.jit(jax.shard_map(function, mesh=_mesh(), in_specs=specs, out_specs=specs[0], check_vma=False))


def _mesh() -> jax.sharding.Mesh:
    return jax.sharding.Mesh(_own_devices(), (DEVICE_AXIS,))


def _own_devices() -> tuple[Any, ...]:
    return tuple(device for device in working_devices() if device.process_index == jax.process_index())
