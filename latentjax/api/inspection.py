"""`inspect`."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from latentjax.alignment.cohorts import align_where_possible, striatal_among
from latentjax.alignment.ratios import RATIOS
from latentjax.checks import screening
from latentjax.config.options import split_options
from latentjax.config.reading import Reading
from latentjax.config.training import BackboneOptions
from latentjax.data.cohort import Cohort
from latentjax.data.sources import Data, as_data, read_cohort
from latentjax.errors import name_some
from latentjax.runtime import machine
from latentjax.runtime.outputs import PathLike, check_free, staged, write_csv

SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """What was read. It prints as a summary.

    Attributes:
        used: A row for each series of each case, or for each case if there are no scans.
        left_out: A row for each file, series, column or person that was not used, with the reason.
        stops: What would stop `train` and `cross_validate`, as far as it shows without encoding a scan.
    """

    cohort: Cohort
    used: pd.DataFrame
    left_out: pd.DataFrame
    stops: tuple[str, ...]

    def __repr__(self) -> str:
        stops = [f"\nTraining would stop: {message}" for message in self.stops]
        return "\n".join([*_people(self.cohort), *_inputs(self.cohort), "", *_omissions(self.left_out), *stops])


def inspect(data: Data, out: PathLike | None = None, *, align: bool = True, **options: Any) -> Inspection:
    """Reads `data` as `train` would. `options` are the fields of `Reading`.

    The new folder `out` gets `used.csv`, `left_out.csv`, and contact sheets of what the network will see and of
    each alignment.
    """
    check_free(out)
    data = as_data(data, options)
    reading = Reading(**split_options(options, Reading)[0])
    cohort = screening.usable_part(read_cohort(data, reading), reading)
    # If one person appears under two names, the count of subjects that is printed would be false.
    screening.refuse_same_people(cohort, reading)
    if BackboneOptions(align=align).align:
        machine.keep_compiled_code()
        cohort = align_where_possible(cohort, reading)
    omissions = [(item.what, item.why) for item in cohort.left_out] + [
        (f"{modality} of {case.name} ({series.name})", f"not aligned: {why}")
        for case in cohort.cases
        for modality, series, why in case.unaligned
    ]
    left_out = pd.DataFrame(omissions, columns=["what", "why"])
    inspection = Inspection(
        cohort,
        _used(cohort, striatal_among(cohort.aligned, reading)),
        left_out,
        tuple(screening.leak_messages(cohort, reading)),
    )
    if out is not None:
        with staged(out) as folder:
            folder.mkdir()
            write_csv(inspection.used, folder / "used.csv")
            write_csv(left_out, folder / "left_out.csv")
            if cohort.modalities:
                from latentjax.report.contact_sheets import write_contact_sheets

                write_contact_sheets(cohort, reading, folder)
    return inspection


def _used(cohort: Cohort, striatal: tuple[str, ...]) -> pd.DataFrame:
    rows: list[dict[str, Any]] = []
    for case in cohort.cases:
        who = {"subject": case.subject, "visit": case.visit, "label": case.label, "rows": len(case.rows) or None}
        rows += [
            {**who, "modality": modality, "series": one.name, "slices": one.slices, "size": "{}x{}".format(*one.size)}
            | _of_brain(one.brain, modality in striatal)
            for modality, scans in case.scans.items()
            for one in scans
        ] or [who]
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def _of_brain(brain: np.ndarray | None, striatal: bool) -> dict[str, float]:
    if brain is None:
        return {}
    figures = {"alignment_score": brain["score"], "coverage": brain["coverage"]}
    figures |= dict(zip(RATIOS, brain["ratios"], strict=True)) if striatal else {}
    return {name: round(float(value), 3) for name, value in figures.items()}


def _people(cohort: Cohort) -> list[str]:
    subjects = len(set(cohort.subjects))
    visits = f" at {len(cohort.cases)} visits" if len(cohort.cases) > subjects else ""
    notes = " (SYNTHETIC)" * cohort.synthetic + ", one for each row" * (not cohort.identified)
    counts = Counter(label for label, _ in {(case.label, case.subject) for case in cohort.cases})
    labels = [f"  {label}: {counts[label]}" for label in cohort.classes]
    return [f"{subjects} subjects{visits}{notes}", *labels, *[f"  no label: {counts[None]}"] * (None in counts)]


def _inputs(cohort: Cohort) -> list[str]:
    lines = []
    for modality in cohort.modalities:
        series = [one for case in cohort.cases for one in case.scans.get(modality, ())]
        lines.append(f"{modality}: {sum(one.slices for one in series)} slices in {len(series)} series")
        if scores := [float(one.brain["score"]) for one in series if one.brain is not None]:
            lines.append(f"  aligned to the MNI template, with scores from {min(scores):.2f} to {max(scores):.2f}")
        if lacking := [case.subject for case in cohort.cases if modality not in case.scans]:
            lines.append(f"  {len(lacking)} have none: {name_some(lacking, SHOWN)}")
    if columns := list(cohort.scores.columns):
        missing = cohort.scores.isna().sum().sum()
        lines.append(
            f"{len(columns)} scores in {len(cohort.scores)} rows, {missing} values missing: {name_some(columns, SHOWN)}"
        )
        if text := [name for name in columns if cohort.scores[name].dtype.kind != "f"]:
            lines.append(f"  read as categories: {name_some(text, SHOWN)}")
    return lines


def _omissions(left_out: pd.DataFrame) -> list[str]:
    lines = ["Left out:" if len(left_out) else "Nothing was left out."]
    for why, some in left_out.groupby("why", sort=False)["what"]:
        lines += [f"  {why} ({len(some)})", *(f"    {what}" for what in some[:SHOWN])]
        lines += [f"    and {len(some) - SHOWN} more; --out lists them all"] * (len(some) > SHOWN)
    return lines
