"""What intervals, baselines and the report add to `cross_validate` on glioma_slabs, with a cold cache."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from experiments.benchmarks.timing import Row

DATA = Path(__file__).parents[3] / "shared" / "data" / "glioma_slabs"
ADDITIONS = {
    "refitted_baselines": "baselines",
    "summarise": "intervals",
    "diagnose": "report",
    "write_report": "report",
}


def _cold_run(folder: str) -> tuple[float, dict[str, float]]:
    """Seconds in all, and in each addition. Timing both in one run keeps a busy machine out of the ratio."""
    os.environ["LATENTJAX_CACHE"] = f"{folder}/cache"
    start, spent = time.perf_counter(), dict.fromkeys(ADDITIONS.values(), 0.0)
    from latentjax.api import evaluation

    def timed(part: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = work(*arguments)
            spent[part] += time.perf_counter() - began
            return result

        return call

    for name, part in ADDITIONS.items():
        setattr(evaluation, name, timed(part, getattr(evaluation, name)))
    evaluation.cross_validate(DATA, f"{folder}/result")
    return time.perf_counter() - start, spent


def run() -> list[Row]:
    if not DATA.is_dir():
        return []
    fresh = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, fresh) as process:
        total, spent = process.submit(_cold_run, folder).result()
    added = sum(spent.values())
    parts = ", ".join(f"{part} {seconds:.1f} s" for part, seconds in spent.items())
    detail = f"{added / (total - added):.0%} on top of {total - added:.0f} s: {parts}"
    return [Row("intervals, baselines and report", "the rest of cross_validate", (total - added) / added, 5, detail)]
