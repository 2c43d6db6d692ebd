"""The cohort: who is in a study and what is known of them, before any pixel is decoded."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

IMAGE_SIZE = 224


class Volume(NamedTuple):
    """`affine` maps the voxels of `values` to mm to the right, the front and the top."""

    values: np.ndarray
    affine: np.ndarray


@dataclass(frozen=True, eq=False)
class Series:
    """Consecutive slices of one acquisition.

    Attributes:
        name: For `inspect` and the acquisition baseline. It may come from a header, so it is never stored.
        slices: How many slices `load` returns, before any alignment.
        size: Rows and columns as acquired.
        load: Decodes the slices as the network sees them: uint8 `[slices, IMAGE_SIZE, IMAGE_SIZE, channels]`,
            with one channel for grey and three for colour. Thread-safe, and keeps nothing in memory.
        binding_ratio: Computes the striatal binding ratio, for a DaT volume.
        volume: Decodes all of it, if it is large enough to hold a brain and its header says how it lies.
        brain: Its `brain_record`, once it is aligned. `load` then gives the brain's mosaics.
        sides: What lies at the left and right of its slices, as in `RL`, if the file says.
        kinds: What its header or name says it is, as in `fdg` or `echo 2`.
    """

    name: str
    slices: int
    size: tuple[int, int]
    load: Callable[[], np.ndarray]
    binding_ratio: Callable[[], float] | None = None
    volume: Callable[[], Volume] | None = None
    brain: np.ndarray | None = None
    sides: str = ""
    kinds: tuple[str, ...] = ()
    date: datetime.date | None = None


class Unaligned(NamedTuple):
    """A series that was taken out of its case, since it could not be aligned."""

    modality: str
    series: Series
    why: str


@dataclass(frozen=True)
class Case:
    """What gets one diagnosis: a subject, or one visit of a subject.

    Attributes:
        scans: Series by modality. A modality that the case lacks has no entry.
        rows: Positions of the case's rows in `Cohort.scores`.
        unaligned: Its series that failed, which are no longer among `scans`.
        faults: Why it lacks other scans that it came with.
        date: That of its first scan, if known.
    """

    subject: str
    label: str | None = None
    visit: str | None = None
    scans: Mapping[str, tuple[Series, ...]] = field(default_factory=dict)
    rows: tuple[int, ...] = ()
    site: str | None = None
    sex: str | None = None
    age: float | None = None
    unaligned: tuple[Unaligned, ...] = ()
    facts: Mapping[str, float | str | None] = field(default_factory=dict)
    faults: tuple[str, ...] = ()
    date: datetime.date | None = None

    def fact(self, name: str) -> float | str | None:
        """Its value in a column that `Reading.covariates` or `subgroups` names. Sex, age and site need no column."""
        return self.facts.get(name, {"sex": self.sex, "age": self.age, "site": self.site}.get(name.casefold()))

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.subject, self.visit)))

    @property
    def failures(self) -> list[str]:
        """Its `faults`, and why it lacks the modalities of which no series could be aligned."""
        lost = (f"{name} is not aligned: {why}" for name, _, why in self.unaligned if name not in self.scans)
        return [*self.faults, *lost]


@dataclass(frozen=True)
class LeftOut:
    """A file, series, column or person that was not used. `subject` is set when it is a whole person.

    What the user `asked` to leave out needs no warning.
    """

    what: str
    why: str
    subject: str | None = None
    asked: bool = False


@dataclass(frozen=True)
class Cohort:
    """Cases with their scans and scores.

    Attributes:
        scores: The feature columns, each float64 or text, with NaN where a value is missing.
        row_numbers: For each row of `scores`, where it stood in the table.
        other_columns: For each case of a table, what its first row holds in the columns that are not scores.
        identified: False when subjects are only row numbers.
        synthetic: True for generated data, which every result then says.
        kinds: The kinds of image that were kept, as for `Reading.kinds`.
    """

    cases: tuple[Case, ...]
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    left_out: tuple[LeftOut, ...] = ()
    identified: bool = True
    synthetic: bool = False
    row_numbers: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    other_columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    kinds: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.row_numbers) != len(self.scores):
            object.__setattr__(self, "row_numbers", np.arange(len(self.scores)))

    @property
    def modalities(self) -> tuple[str, ...]:
        return tuple(sorted({modality for case in self.cases for modality in case.scans}))

    @property
    def aligned(self) -> tuple[str, ...]:
        """The modalities whose series are brains on the template."""
        scans = (pair for case in self.cases for pair in case.scans.items())
        return tuple(sorted({modality for modality, series in scans if series[0].brain is not None}))

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({case.label for case in self.cases if case.label is not None}))

    @property
    def subjects(self) -> np.ndarray:
        """The subject of each case."""
        return np.array([case.subject for case in self.cases], dtype=object)

    @property
    def row_cases(self) -> np.ndarray:
        """For each row of `scores`, the position of its case, or -1."""
        cases = np.full(len(self.scores), -1)
        for at, case in enumerate(self.cases):
            cases[list(case.rows)] = at
        return cases

    @property
    def row_subjects(self) -> np.ndarray:
        """The subject of each row of `scores`."""
        return self.subjects[self.row_cases]

    def with_inputs(self, names: Sequence[str]) -> "Cohort":
        """With only those of its modalities and scores that are among `names`."""
        cases = (
            replace(
                case,
                scans={name: some for name, some in case.scans.items() if name in names},
                unaligned=tuple(one for one in case.unaligned if one.modality in names),
            )
            for case in self.cases
        )
        return replace(self, cases=tuple(cases), scores=self.scores.filter(names))

    def select(self, cases: np.ndarray) -> "Cohort":
        """With only the cases at these rising positions, and their rows."""
        if len(cases) == len(self.cases) and sum(len(case.rows) for case in self.cases) == len(self.scores):
            return self
        return self.keep(np.isin(np.arange(len(self.cases)), cases))

    def keep(self, kept: Sequence[bool] | np.ndarray) -> "Cohort":
        """With only the cases that are marked in `kept`, and their rows."""
        cases: list[Case] = []
        rows: list[int] = []
        for case in compress(self.cases, kept):
            cases.append(replace(case, rows=tuple(range(len(rows), len(rows) + len(case.rows)))))
            rows += case.rows
        return replace(
            self,
            cases=tuple(cases),
            scores=self.scores.iloc[rows].reset_index(drop=True),
            row_numbers=self.row_numbers[rows],
            other_columns=self.other_columns.reindex(np.flatnonzero(kept)).reset_index(drop=True),
        )
