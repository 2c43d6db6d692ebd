"""`subtypes`."""

from pathlib import Path
from typing import Any

import pandas as pd

from latentjax.data.sources import Data
from latentjax.data.subtypes import label_subtypes
from latentjax.options import split_options
from latentjax.outputs import PathLike, check_free, staged, write_csv
from latentjax.reading import Reading
from latentjax.subtype_rule import SubtypeRule


def subtypes(
    data: Data, domains: Data, out: PathLike | None = None, *, norms: Data | None = None, **options: Any
) -> pd.DataFrame:
    """The MCI subtype of each row of `data` by the 1.5 SD rule, also written to the new CSV file `out`.

    `domains` maps tests to cognitive domains. `options` are fields of `SubtypeRule` and `Reading`.
    """
    check_free(out)
    rule, reading = split_options(options, SubtypeRule, Reading)
    table = label_subtypes(
        _source(data),
        _source(domains),
        None if norms is None else _source(norms),
        rule=SubtypeRule(**rule),
        reading=Reading(**reading),
    )
    if out is not None:
        with staged(out) as file:
            write_csv(table, file)
    return table


def _source(data: Data) -> Path | pd.DataFrame:
    return data if isinstance(data, pd.DataFrame) else Path(data)
