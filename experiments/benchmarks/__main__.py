"""Runs every comparison side by side: `python -m experiments.benchmarks --out FILE.json`."""

import importlib
import inspect
import json
import sys
from dataclasses import dataclass

from latentjax.cli.flags import Command
from latentjax.config.options import option, required
from latentjax.errors import InputError
from latentjax.runtime.outputs import staged

BENCHMARKS = (
    "kmeans",
    "features",
    "head",
    "sweep",
    "projection",
    "study",
    "volumes",
    "tables",
    "suite",
    "commands",
    "memory",
)


@dataclass
class Flags:
    out: str = required("New JSON file for the rows: name, peer, ratio, target and detail.")
    only: tuple[str, ...] = option(BENCHMARKS, "Which benchmarks to run.")
    scans: str | None = option(None, "Folder of scans for `study` and `commands`. Default: a phantom of its size.")
    heads: str | None = option(None, "Table of whole heads for `study`, with the columns id, dx and mri.")
    tables: str | None = option(None, "Folder of tables for `suite`, each with the columns id and dx.")


def run(out: str, only: tuple[str, ...] = BENCHMARKS, **data: str) -> None:
    """Time latentjax beside its peers. A ratio is the peer's time over ours. Use an idle machine."""
    if unknown := set(only) - set(BENCHMARKS):
        raise InputError(f"There is no benchmark '{unknown.pop()}'. There are: {', '.join(BENCHMARKS)}.")
    with staged(out) as file:
        rows = []
        for name in only:
            benchmark = importlib.import_module(f"experiments.benchmarks.{name}")
            for row in benchmark.run(*map(data.get, inspect.signature(benchmark.run).parameters)):
                verdict = (
                    "" if row.target is None else f" ({'meets' if row.ratio >= row.target else 'MISSES'} {row.target}x)"
                )
                print(f"{row.name}: {row.ratio:.2f}x {row.peer}{verdict}. {row.detail}", flush=True)
                rows.append(row._asdict())
        file.write_text(json.dumps(rows, indent=1), encoding="utf-8")


raise SystemExit(Command(run, (Flags,)).launch("python -m experiments.benchmarks", sys.argv[1:]))
