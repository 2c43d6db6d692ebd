"""Whole commands on generated tables, from a cold cache: a usual one, and longer and wider ones."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmarks.timing import Row, run_command

FLAGS = ("--label=dx", "--subject=id")


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:

        def timed(command: str, people: int, columns: int, cache: str, *flags: str) -> tuple[float, float]:
            data, out = _write(Path(name), people, columns), Path(tempfile.mkdtemp(dir=name), "out")
            return run_command(command, f"--data={data}", f"--out={out}", *FLAGS, *flags, cache=Path(name, cache))

        (cold, _), (bare, _) = (
            timed("cross_validate", 302, 13, "a"),
            timed("cross_validate", 302, 13, "b", "--nobaselines"),
        )
        compiled = len(list(Path(name, "a", "compiled").iterdir()))
        similar, _ = timed("cross_validate", 280, 19, "a")
        anew = len(list(Path(name, "a", "compiled").iterdir())) - compiled
        long, _ = timed("cross_validate", 3020, 13, "c")
        (narrow, _), (wide, peak) = timed("train", 200, 2000, "d"), timed("train", 200, 20_000, "e")
    return [
        Row("cross_validate of 302 x 13", "the same with no baselines", bare / cold, None, f"{cold:.1f} s"),
        Row("then of 280 x 19", "the first", cold / similar, None, f"{similar:.1f} s, {anew} programs compiled"),
        Row("ten times the people", "ten times the time", 10 * cold / long, 1, f"{long:.0f} s"),
        Row(
            "train on 200 x 20,000",
            "a budget of 30 s",
            30 / wide,
            1,
            f"{wide:.0f} s and {peak:.1f} GB; {narrow:.0f} s for a tenth",
        ),
    ]


def _write(folder: Path, people: int, columns: int) -> Path:
    ill, values = np.arange(people) % 2, np.random.default_rng(0).normal(size=(people, columns))
    values[:, :8] += 0.6 * ill[:, None]
    table = pd.DataFrame(values.round(4)).add_prefix("score")
    facts = pd.DataFrame({"id": [f"p{at}" for at in range(people)], "dx": np.where(ill, "patient", "control")})
    pd.concat([facts, table], axis=1).to_csv(path := folder / f"{people}x{columns}.csv", index=False)
    return path
