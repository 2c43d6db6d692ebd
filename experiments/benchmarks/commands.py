"""Whole commands against their time budgets. The ratio is the budget over the time taken."""

import functools
import shutil
from pathlib import Path
from statistics import median

from experiments.benchmarks.study import time_process, workspace
from experiments.benchmarks.timing import Row
from latentjax.data.synthetic_scores import synthetic_waves


def run(scans: str | None) -> list[Row]:
    with workspace(scans) as (data, folder):
        timed = functools.partial(time_process, folder, "latentjax")
        rows = [_row("--help", median(timed("--help") for _ in range(5)), 0.3)]
        rows.append(_row("train on scans, cold cache", timed("train", f"--data={data}", f"--out={folder}/model"), 60))

        compiled = []
        for at, subject in enumerate(sorted(path for path in data.glob("*/*") if path.is_dir())[:2]):
            shutil.rmtree(folder / "cache" / "features")
            time = timed("predict", f"--model={folder}/model", f"--data={subject}", f"--out={folder}/{at}.csv")
            compiled.append(len(list((folder / "cache" / "compiled").iterdir())))
        rows.append(
            _row("predict for one new subject", time, 5, f"; {compiled[1] - compiled[0]} programs compiled anew")
        )

        time = timed("explain", f"--model={folder}/model", f"--data={subject}", f"--out={folder}/first")
        again = timed("explain", f"--model={folder}/model", f"--data={subject}", f"--out={folder}/second")
        rows.append(_row("explain for one subject", again, 5, f"; {time:.1f} s the first time"))

        usual, tenfold = (_time_table(folder, people) for people in (837, 8370))
        rows.append(_row("cross_validate on 837 x 35, cold cache", usual, 60))
        rows.append(_row("cross_validate on 8,370 x 35, cold cache", tenfold, 10 * usual))
        for people in (837, 8370):
            rows += _time_others(folder, people)
        shutil.rmtree(folder / "cache")
        rows.append(_row("demo, cold cache", timed("demo", f"--out={folder}/demo"), 120))
    return rows


def _time_table(folder: Path, people: int) -> float:
    shutil.rmtree(folder / "cache")
    table = synthetic_waves(people)[0].drop(columns=["wave", "age", "sex", "education"])
    table.to_csv(folder / "table.csv", index=False)
    flags = [f"--data={folder}/table.csv", "--label=diagnosis", "--subject=subject", f"--out={folder}/{people}"]
    return time_process(folder, "latentjax", "cross_validate", *flags)


def _time_others(folder: Path, people: int) -> list[Row]:
    """Each other command on a table, with half of it as new data."""
    table = synthetic_waves(people)[0].drop(columns=["wave", "age", "sex", "education"])
    (here := folder / f"others{people}").mkdir()
    for name, half in (("old", table[::2]), ("new", table[1::2])):
        half.to_csv(here / f"{name}.csv", index=False)
    old = [f"--data={here}/old.csv", "--label=diagnosis", "--subject=subject"]
    new = [f"--model={here}/train", f"--data={here}/new.csv"]
    commands = {
        "inspect": old,
        "train": old,
        **dict.fromkeys(("predict", "explain", "evaluate", "update"), new),
        "adapt": [f"--teacher={here}/train", new[1], f"--inputs={','.join(table.select_dtypes(float).columns[:8])}"],
    }
    return [
        _row(
            f"{name} on {people // 2:,} x 35",
            time_process(folder, "latentjax", name, *flags, f"--out={here}/{name}"),
            60,
        )
        for name, flags in commands.items()
    ]


def _row(name: str, time: float, budget: float, more: str = "") -> Row:
    return Row(name, f"a budget of {budget:.3g} s", budget / time, 1.0, f"{time:.2f} s{more}")
