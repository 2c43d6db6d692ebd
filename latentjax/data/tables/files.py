"""Tables on disk as text cells."""

from pathlib import Path

import pandas as pd

from latentjax.reading import Reading


def read_cells(path: Path, reading: Reading) -> pd.DataFrame:
    """Stripped text cells, NaN where empty or declared missing, indexed by row number in the file."""
    cells = pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", dtype=str, na_filter=False)
    cells = cells.apply(lambda column: column.str.strip()).set_axis(cells.index + 2)
    return cells.mask(cells.isin(["", *reading.missing]))
