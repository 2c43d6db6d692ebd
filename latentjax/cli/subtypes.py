"""`latentjax subtypes`."""

import dataclasses
from typing import Any

import latentjax
from latentjax.cli.flags import Command
from latentjax.options import option, required
from latentjax.reading import Reading
from latentjax.subtype_rule import SubtypeRule

TABLE_FLAGS = ("subject", "visit", "sex", "age", "missing", "sheet", "decimal", "encoding")


@dataclasses.dataclass
class Flags:
    data: str = required("A table of test scores.")
    domains: str = required("A table with the columns test, domain and higher_is_worse.")
    out: str = required("New CSV file for the subtypes.")
    norms: str | None = option(None, "A table of norms: test, mean, sd, and bands of age and education.")


def run(**options: Any) -> None:
    """Label MCI subtypes from test scores, by the 1.5 SD rule."""
    counts = latentjax.subtypes(**options)["subtype"].fillna("no label").value_counts()
    print(", ".join(f"{count} {name}" for name, count in counts.items()) + f". Wrote {options['out']}.")
    print("A model that predicts these labels from the same scores is circular.")


COMMAND = Command(
    run,
    (Flags, SubtypeRule, Reading),
    [field.name for field in dataclasses.fields(Reading) if field.name not in TABLE_FLAGS],
)
