"""A table as a cohort."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from latentjax.data.cohort import Case, Cohort, LeftOut
from latentjax.data.tables.files import read_cells
from latentjax.reading import Reading


def read_table(
    source: Path | pd.DataFrame, reading: Reading, columns: Mapping[str, bool] | None = None
) -> Cohort:
    """Reads a table with one or more rows for each person."""
    cells = source.astype("str") if isinstance(source, pd.DataFrame) else read_cells(source, reading)
    cells = cells.reset_index(drop=True)
    roles = {reading.label, reading.subject, reading.visit, reading.site, "synthetic", *reading.ignore}
    scores, left_out = {}, []
    for name in columns or [name for name in reading.inputs or cells if name not in roles]:
        numbers = pd.to_numeric(cells[name], errors="coerce").astype(float)
        text = columns[name] if columns else numbers.count() < cells[name].count()
        if text and not columns and cells[name].nunique() > 20:
            left_out.append(LeftOut(f"column {name}", "an identifier"))
        else:
            scores[name] = cells[name] if text else numbers
    subjects = cells[reading.subject] if reading.subject else pd.Series(cells.index + 1).astype(str)
    labels = cells[reading.label] if reading.label in cells else pd.Series(None, index=cells.index)
    cases = tuple(
        Case(subject, None if pd.isna(labels[rows[0]]) else labels[rows[0]], rows=tuple(rows.tolist()))
        for subject, rows in cells.groupby(subjects, sort=False).indices.items()
    )
    return Cohort(cases, pd.DataFrame(scores), tuple(left_out), bool(reading.subject), "synthetic" in cells)
