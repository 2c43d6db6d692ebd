"""A run's checkpoints and its training log, in a folder that appears only once the run has lasted a while.

    run.json                         what the run is, so that no other resumes it
    training_log.csv                 network, step, loss
    repeat1-fold1-final-head/step_50 an Orbax checkpoint of one network

Only the first host reads or writes the folder, and it hands the others what they need.
"""

import json
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import jax
import numpy as np

from latentjax import hosts
from latentjax.data.splits import Labels
from latentjax.errors import InputError
from latentjax.outputs import remove_partial, staged, writing
from latentjax.run_options import Running

RECORD, LOG = "run.json", "training_log.csv"
# `params`, the training `cases`, and what else the network needs. Only an unfinished one has an `optimizer`.
Checkpoint = dict[str, Any]


class Track:
    """Where the training of one network is kept. This one keeps nothing, and starts from `start`."""

    def __init__(self, start: Checkpoint | None = None) -> None:
        self._start = start

    def restore(self) -> Checkpoint | None:
        return self._start

    def record(self, losses: np.ndarray) -> None:
        """Takes the losses of the next steps."""

    def due(self) -> bool:
        """Whether it is time to `save`."""
        return False

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        """Takes the state after `step` steps."""


class Run:
    """The trainings of one command. This one keeps nothing."""

    def begin(self, describe: Callable[[], dict[str, Any]], labels: Labels) -> None:
        """Takes the study, once it is read. `describe` gives all that decides the result, fit for JSON."""

    def track(self, name: str, labels: Labels, cases: np.ndarray) -> Track:
        """For the network `name`, which is trained on `cases`."""
        return Track()


_CURRENT: ContextVar[Run] = ContextVar("run")


def current_run() -> Run:
    return _CURRENT.get(Run())


@contextmanager
def within(run: Run) -> Iterator[None]:
    token = _CURRENT.set(run)
    try:
        yield
    finally:
        _CURRENT.reset(token)


class KeptRun(Run):
    """A run with checkpoints in `folder`. Finished networks wait in memory until a checkpoint is due."""

    def __init__(self, folder: Path | None, command: dict[str, Any], running: Running) -> None:
        self.folder, self.command, self.running = folder, command, running
        self.losses: dict[str, list[float]] = {}
        self._waiting: list[tuple[str, int, Checkpoint]] = []
        self._lock = threading.RLock()
        self._ended = False
        if folder is not None and folder.exists() and not running.resume:
            raise InputError(f"{folder} holds the checkpoints of an earlier run. Add --resume, or delete it.")

    def begin(self, describe: Callable[[], dict[str, Any]], labels: Labels) -> None:
        self._labels, self._written = labels, time.monotonic()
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

    def track(self, name: str, labels: Labels, cases: np.ndarray) -> Track:
        # A permutation test trains thousands of networks on other labels, and they are not worth their space.
        return _KeptTrack(self, name, cases) if labels is self._labels else Track()

    def latest(self, name: str) -> Checkpoint | None:
        steps = [] if self.folder is None else _steps(self.folder / name)
        return hosts.from_host(0, read_checkpoint(steps[-1]) if steps else None)

    def has_passed(self, moment: float) -> bool:
        if self._ended:
            # Networks train on threads, which an interrupt or another network's error does not reach.
            raise InterruptedError("The run has ended.")
        return self.folder is not None and time.monotonic() - moment >= self.running.checkpoint_seconds

    def keep(self, name: str, step: int, checkpoint: Checkpoint) -> None:
        with self._lock:
            if self.folder is not None:
                self._waiting.append((name, step, checkpoint))
            if "optimizer" in checkpoint or self.has_passed(self._written):
                self._write()

    def end(self) -> None:
        """Stops any network that still trains, and leaves the folder as it is."""
        with self._lock:
            self._ended = True

    def succeed(self, out: Path) -> None:
        """Puts the log with the results in `out`, and removes the checkpoints unless they are to be kept."""
        assert self.folder is not None
        self._write_log(out / LOG)
        if self.running.keep_checkpoints:
            self._write()
        elif self.folder.exists():
            shutil.rmtree(self.folder)

    def _write(self) -> None:
        from latentjax.array_files import save_tree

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
                save_tree(path, checkpoint)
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

    def restore(self) -> Checkpoint | None:
        checkpoint = self._run.latest(self._name)
        self._run.losses[self._name] = list(checkpoint.get("losses", ())) if checkpoint else []
        self._saved = time.monotonic()
        return checkpoint

    def record(self, losses: np.ndarray) -> None:
        self._run.losses[self._name].extend(losses)

    def due(self) -> bool:
        return self._run.has_passed(self._saved)

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        losses = np.array(self._run.losses[self._name], np.float32)
        # Orbax refuses empty arrays.
        extras = {"cases": self._cases} | ({"losses": losses} if len(losses) else {})
        self._run.keep(self._name, step, checkpoint | extras)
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
    return next((f"other {name}" for name in ("weights", "data") if theirs[name] != ours[name]), None)


def read_record(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / RECORD).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        raise InputError(f"{folder} is not a run's checkpoints: it has no readable {RECORD}.") from None


def read_checkpoint(path: Path) -> Checkpoint:
    from latentjax.array_files import load_tree

    try:
        return load_tree(path)
    except Exception as error:  # Orbax and TensorStore report damage with many kinds of error.
        cause = str(error).partition("\n")[0][:120]
        raise InputError(f"The checkpoint {path} is damaged ({cause}). Delete it.") from None


def _steps(network: Path) -> list[Path]:
    return sorted(network.glob("step_*"), key=lambda path: (len(path.name), path.name))
