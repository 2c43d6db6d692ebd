"""`subtypes`."""

from pathlib import Path
from typing import Any

import pandas as pd

from latentjax.config.options import split_options
from latentjax.config.reading import Reading
from latentjax.config.subtypes import SubtypeRule
from latentjax.data.sources import Data
from latentjax.data.subtypes import label_subtypes
from latentjax.runtime.outputs import PathLike, as_path, check_free, staged, write_csv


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


def _source(data: object) -> Path | pd.DataFrame:
    return data if isinstance(data, pd.DataFrame) else as_path(data)
