"""Drawing training examples: every class as often as any other, and within a class every subject."""

import numpy as np

from latentjax.data.examples import Examples
from latentjax.data.splits import Labels


def draw_rows(
    rng: np.random.Generator, examples: Examples, labels: Labels, cases: np.ndarray, count: int
) -> np.ndarray:
    """`count` examples of `cases` in random order. Systematic sampling gives each subject an even share."""
    shares = np.cumsum(examples.weights(cases, labels.subjects))
    marks = (np.arange(count) + rng.random(count)) * (shares[-1] / count)
    return rng.permutation(examples.rows(cases)[np.searchsorted(shares, marks).clip(max=len(shares) - 1)])


def draw_by_class(
    rng: np.random.Generator, examples: Examples, labels: Labels, cases: np.ndarray, name: str, count: int
) -> np.ndarray:
    """`[count, classes, window]` positions in the bank `name`, from those of `cases` who have that input.

    Draws for two modalities come from different people of one class. That is the paper's class-wise pairing,
    and is fit only for training a head. A class in which nobody has the input gets -1.
    """
    index = examples.index[name]
    cases = cases[examples.has(name)[cases]]
    drawn = np.full((count, len(labels.classes), index.shape[1]), -1, np.int32)
    for code in range(len(labels.classes)):
        if len(members := cases[labels.codes[cases] == code]):
            drawn[:, code] = index[draw_rows(rng, examples, labels, members, count)]
    return drawn
