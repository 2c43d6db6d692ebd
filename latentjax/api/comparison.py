"""`compare`."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from latentjax.config.options import split_list
from latentjax.errors import InputError
from latentjax.evaluation.comparison import Result, as_table, as_text, compare_runs
from latentjax.runtime.outputs import PathLike, as_path, check_free, read_csv, staged, write_csv

MOST_RUNS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The content of `differences.csv` and `comparison.json`."""

    differences: pd.DataFrame
    metrics: dict[str, Any]

    def __repr__(self) -> str:
        return as_text(self.metrics)


def compare(results: Any, out: PathLike | None = None) -> Comparison:
    """Pairs the `results` of `cross_validate` or `evaluate`: folders or returned values, in a list or by name."""
    check_free(out)
    if not isinstance(results, Mapping):
        given = (
            split_list(results)
            if isinstance(results, str)
            else results
            if isinstance(results, list | tuple)
            else [results]
        )
        names = [
            f"run {at}" if hasattr(one, "metrics") else as_path(one).resolve().name for at, one in enumerate(given, 1)
        ]
        counts = Counter(names)
        results = {name if counts[name] == 1 else f"{name} ({at + 1})": given[at] for at, name in enumerate(names)}
    if not 2 <= len(results) <= MOST_RUNS:
        raise InputError(f"--results takes from 2 to {MOST_RUNS} folders, as in first,second, but has {len(results)}.")
    metrics = compare_runs({str(name): _open(one) for name, one in results.items()})
    comparison = Comparison(as_table(metrics), metrics)
    if out is not None:
        with staged(out) as folder:
            folder.mkdir()
            write_csv(comparison.differences, folder / "differences.csv")
            (folder / "comparison.json").write_text(json.dumps(metrics, indent=1, allow_nan=False), encoding="utf-8")
    return comparison


def _open(result: Any) -> Result:
    if hasattr(result, "metrics"):
        return Result(result.predictions, result.metrics)
    folder = as_path(result)
    try:
        metrics = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))
        kinds: dict[str, Any] = dict.fromkeys(("subject", "label", "predicted"), "str")
        kinds |= {f"p_{name}": float for name in metrics["classes"]}
        table = read_csv(folder / "predictions.csv")
        table = table.assign(refer=table["refer"].str.lower() == "true")
        return Result(table.astype(kinds | dict.fromkeys({"repeat", "fold"} & set(table), int)), metrics)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not a result as cross_validate or evaluate wrote it ({type(error).__name__}: {error!s:.80}). "
            "Give the folder that holds predictions.csv and metrics.json."
        ) from None
