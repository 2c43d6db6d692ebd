"""The twelve tasks on the NHANES 2011-2014 cognitive scores, with labels that the 1.5 SD rule derives from them.

    python -m experiments.nhanes --data nhanes_cognition_2011_2014.csv --out DIR

That is circular: it exercises the study on real scores, and shows no clinical accuracy.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import latentjax
from experiments import mci_subtypes
from latentjax.cli.flags import Command
from latentjax.config.options import required

DOMAINS = {
    **dict.fromkeys(("CFDCST1", "CFDCST2", "CFDCST3", "CFDCSR"), "memory"),
    "CFDAST": "language",
    "CFDDS": "processing speed",
}
RENAMED = {"SEQN": "subject", "RIDAGEYR": "age", "DMDEDUC2": "education"}
HIGHEST_EDUCATION = 5


@dataclass
class Flags:
    data: str = required("The NHANES files CFQ and DEMO, joined on SEQN, as one CSV file.")
    out: str = required("New folder for results.csv.")


def run(data: str, out: str) -> None:
    """Run the twelve tasks on the NHANES scores, with rule-derived labels."""
    table = pd.read_csv(data, usecols=[*RENAMED, *DOMAINS]).rename(columns=RENAMED)
    # Higher codes mean "refused" and "don't know".
    table["education"] = table["education"].where(table["education"] <= HIGHEST_EDUCATION)
    domains = pd.DataFrame(DOMAINS.items(), columns=["test", "domain"])
    with tempfile.TemporaryDirectory() as folder:
        labelled = Path(folder) / "labelled.csv"
        latentjax.subtypes(table, domains, labelled, reference="all", subject="subject", with_scores=True)
        mci_subtypes.run(out, str(labelled), str(labelled), label="subtype", subject="subject")


if __name__ == "__main__":
    raise SystemExit(Command(run, (Flags,)).launch("python -m experiments.nhanes", sys.argv[1:]))
