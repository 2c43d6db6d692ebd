"""A run's checkpoints and its training log, in a folder that appears only once the run has lasted a while.

    run.json                         what the run is, so that no other resumes it
    training_log.csv                 network, step, loss
    repeat1-fold1-final-head/step_50 an Orbax checkpoint of one network

Only the first host reads or writes the folder, and it hands the others what they need.
"""

import functools
import json
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from latentjax.config.running import Running
from latentjax.errors import InputError
from latentjax.runtime import hosts
from latentjax.runtime.outputs import remove_partial, staged, writing

RECORD, LOG = "run.json", "training_log.csv"


class Checkpoint(NamedTuple):
    """One network, and the `cases` that it is trained on. Only an unfinished one has the leaves of its `optimizer`."""

    params: Any
    optimizer: list[np.ndarray] | None = None
    losses: np.ndarray = np.empty(0, np.float32)
    cases: np.ndarray = np.empty(0, int)

    @classmethod
    def of(cls, params: Any, optimizer: Any) -> "Checkpoint":
        leaves = [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(optimizer)]
        return cls(params, None if optimizer is None else jax.device_get(leaves))

    def optimizer_like(self, fresh: Any) -> Any:
        """The saved state, in the structure and on the devices of a `fresh` one."""

        def restored(like: Any, leaf: Any) -> Any:
            return jax.device_put(jax.random.wrap_key_data(leaf) if _is_key(like) else leaf, like.sharding)

        return jax.tree.map(restored, fresh, jax.tree.unflatten(jax.tree.structure(fresh), self.optimizer or []))


class Track:
    """Where the training of one network is kept. This one keeps nothing, and starts from `start`."""

    def __init__(self, start: Checkpoint | None = None) -> None:
        self._start = start

    def restore(self) -> Checkpoint | None:
        return self._start

    def restart(self) -> None:
        """Says that what `restore` gave is not used."""

    def record(self, losses: np.ndarray) -> None:
        """Takes the losses of the next steps."""

    def due(self) -> bool:
        """Whether it is time to `save`."""
        return False

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        """Takes the state after `step` steps."""


class CarriedTrack(Track):
    """For a network that trains away from the host that keeps `track`. That gets its result at the end."""

    def __init__(self, start: Checkpoint | None) -> None:
        super().__init__(start)
        self.losses: list[float] = []

    def record(self, losses: np.ndarray) -> None:
        self.losses += losses.tolist()


class StackedTracks(Track):
    """For networks that train side by side. Their arrays are stacked on a first axis, which is padded to `size`."""

    def __init__(self, tracks: Sequence[Track], size: int) -> None:
        # Read at once, since hosts must exchange checkpoints in one order and threads would not keep it.
        self._tracks, saved = tracks, [one for track in tracks if (one := track.restore())]
        self._start = None
        if len(saved) == len(tracks) and len({len(one.losses) for one in saved}) == 1:
            padded = [one[:2] for one in saved + saved[-1:] * (size - len(saved))]
            self._start = Checkpoint(*jax.tree.map(lambda *each: np.stack(each), *padded))._replace(
                losses=saved[0].losses
            )
        for track in tracks if self._start is None else ():
            track.restart()

    def record(self, losses: Any) -> None:
        """`losses` is `[parts, networks, steps]`, and each network's log gets the mean over its parts."""
        for track, own in zip(self._tracks, np.mean(losses, axis=0), strict=False):
            track.record(own)

    def due(self) -> bool:
        return self._tracks[0].due()

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        for at, track in enumerate(self._tracks):
            track.save(step, Checkpoint(*jax.tree.map(lambda each, at=at: each[at], checkpoint[:2])))


class Run:
    """The trainings of one command. This one keeps nothing."""

    def begin(self, describe: Callable[[], dict[str, Any]]) -> None:
        """Takes the study, once it is read. `describe` gives all that decides the result, fit for JSON."""

    def track(self, name: str, part: str, cases: np.ndarray) -> Track:
        """For one `part` of the network `name`, which is trained on `cases`."""
        return Track()


class KeptRun(Run):
    """A run with checkpoints beside `out`. Finished networks wait in memory until a checkpoint is due."""

    def __init__(self, out: Path | None, command: dict[str, Any], running: Running) -> None:
        self.out, self.command, self.running = out, command, running
        self.folder = folder = out and out.with_name(f"{out.name}.checkpoints")
        self.losses: dict[str, list[float]] = {}
        self._waiting: list[tuple[str, int, Checkpoint]] = []
        self._lock = threading.RLock()
        self._ended = False
        if folder is not None and folder.exists() and not running.resume:
            raise InputError(f"{folder} holds the checkpoints of an earlier run. Add --resume, or delete it.")

    def begin(self, describe: Callable[[], dict[str, Any]]) -> None:
        self._written = time.monotonic()
        self._describe = lambda: json.loads(json.dumps(self.command | describe(), default=str))
        if jax.process_count() > 1:
            record = self._describe()
            if difference := differs(hosts.from_host(0, record), record):
                raise InputError(f"Host 0 has {difference}. Give every host the same data and flags.")
        if self.folder is not None and self.folder.exists():
            if difference := differs(read_record(self.folder), self._describe()):
                raise InputError(
                    f"The run in {self.folder} had {difference}. Resume it as it was, or delete that folder."
                )
            for place in (self.folder, *self.folder.iterdir()):
                remove_partial(place)

    def track(self, name: str, part: str, cases: np.ndarray) -> Track:
        return _KeptTrack(self, f"{name}-{part}", cases)

    def latest(self, name: str) -> Checkpoint | None:
        steps = [] if self.folder is None else _steps(self.folder / name)
        fields = hosts.from_host(0, list(read_checkpoint(steps[-1])) if steps else None)
        return fields and Checkpoint(*fields)

    def has_passed(self, moment: float) -> bool:
        if self._ended:
            # Networks train on threads, which an interrupt or another network's error does not reach.
            raise InterruptedError("The run has ended.")
        return self.folder is not None and time.monotonic() - moment >= self.running.checkpoint_seconds

    def keep(self, name: str, step: int, checkpoint: Checkpoint) -> None:
        with self._lock:
            if self.folder is not None:
                self._waiting.append((name, step, checkpoint))
            if checkpoint.optimizer is not None or self.has_passed(self._written):
                self._write()

    def end(self) -> None:
        """Stops any network that still trains, and leaves the folder as it is."""
        with self._lock:
            self._ended = True

    def succeed(self) -> None:
        """Puts the log with the results, and removes the checkpoints unless they are to be kept."""
        if self.out is None or self.folder is None:
            return
        self._write_log(self.out / LOG)
        if self.running.keep_checkpoints:
            self._write()
        elif self.folder.exists():
            shutil.rmtree(self.folder)

    def _write(self) -> None:
        from latentjax.runtime.array_files import save_tree

        assert self.folder is not None
        if not self.folder.exists():
            with staged(self.folder) as folder:
                folder.mkdir()
                (folder / RECORD).write_text(json.dumps(self._describe(), indent=1), encoding="utf-8")
        while self._waiting:
            name, step, checkpoint = self._waiting.pop(0)
            older, new = _steps(self.folder / name), self.folder / name / f"step_{step}"
            if new in older:
                continue
            # A new name each time: Orbax's own overwriting destroys the old checkpoint if it fails.
            with staged(new) as path:
                save_tree(path, checkpoint._asdict())
            for path in [] if self.running.keep_checkpoints else older:
                shutil.rmtree(path)
        self._write_log(self.folder / LOG)
        self._written = time.monotonic()

    def _write_log(self, path: Path) -> None:
        lines = [
            f"{name},{step},{loss:.6g}\n"
            for name, losses in sorted(self.losses.items())
            for step, loss in enumerate(losses, start=1)
        ]
        if lines:
            with writing(path):
                path.write_text("network,step,loss\n" + "".join(lines), encoding="utf-8")


class _KeptTrack(Track):
    def __init__(self, run: KeptRun, name: str, cases: np.ndarray) -> None:
        self._run, self._name, self._cases = run, name, cases

    @functools.cached_property
    def _latest(self) -> Checkpoint | None:
        return self._run.latest(self._name)

    def restore(self) -> Checkpoint | None:
        """Only the first call involves the other hosts."""
        self._run.losses[self._name] = list(self._latest.losses) if self._latest else []
        self._saved = time.monotonic()
        return self._latest

    def restart(self) -> None:
        self._run.losses[self._name] = []

    def record(self, losses: np.ndarray) -> None:
        self._run.losses[self._name].extend(losses)

    def due(self) -> bool:
        return self._run.has_passed(self._saved)

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        losses = np.array(self._run.losses[self._name], np.float32)
        self._run.keep(self._name, step, checkpoint._replace(losses=losses, cases=self._cases))
        self._saved = time.monotonic()


def differs(theirs: dict[str, Any], ours: dict[str, Any]) -> str | None:
    """In words, the first thing that is otherwise in the record `theirs`."""
    if theirs["command"] != ours["command"]:
        return f"the command {theirs['command']}"
    own = ours["options"] | ours["folding"]
    for name, value in (theirs["options"] | theirs["folding"]).items():
        if value != own.get(name):
            shown = ",".join(map(str, value)) if isinstance(value, list) else value
            return f"no --{name}" if value in (None, []) else f"--{name}={shown}"
    return next((f"other {name}" for name in ("weights", "learner", "data") if theirs.get(name) != ours[name]), None)


def read_record(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / RECORD).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        raise InputError(f"{folder} is not a run's checkpoints: it has no readable {RECORD}.") from None


def read_checkpoint(path: Path) -> Checkpoint:
    from latentjax.runtime.array_files import load_tree

    try:
        return Checkpoint(**load_tree(path))
    except Exception as error:  # Orbax and TensorStore report damage with many kinds of error.
        cause = str(error).partition("\n")[0][:120]
        raise InputError(f"The checkpoint {path} is damaged ({cause}). Delete it.") from None


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _steps(network: Path) -> list[Path]:
    return sorted(network.glob("step_*"), key=lambda path: (len(path.name), path.name))
