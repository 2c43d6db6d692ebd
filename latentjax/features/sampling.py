"""Drawing training examples: every class as often as any other, and within a class every subject."""

import numpy as np

from latentjax.data.splits import Labels
from latentjax.features.examples import Examples


def draw_rows(
    rng: np.random.Generator, examples: Examples, labels: Labels, cases: np.ndarray, count: int
) -> np.ndarray:
    """`count` examples of `cases` in random order. Systematic sampling gives each subject an even share."""
    shares = np.cumsum(examples.weights(cases, labels.subjects))
    marks = (np.arange(count) + rng.random(count)) * (shares[-1] / count)
    return rng.permutation(examples.rows(cases)[np.searchsorted(shares, marks).clip(max=len(shares) - 1)])


def draw_balanced(
    rng: np.random.Generator, examples: Examples, labels: Labels, cases: np.ndarray, shape: tuple[int, int]
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """`[steps, batch]` whole examples: their `index`, their case, and weights that balance the classes in a step."""
    drawn = draw_rows(rng, examples, labels, cases, shape[0] * shape[1]).reshape(shape)
    case = examples.case[drawn].astype(np.int32)
    weight = (1 / labels.subject_counts(cases))[labels.codes[case]].astype(np.float32)
    return {name: each[drawn] for name, each in examples.index.items()}, case, weight / weight.sum(1, keepdims=True)


def draw_by_class(
    rng: np.random.Generator, examples: Examples, labels: Labels, cases: np.ndarray, name: str, count: int
) -> np.ndarray:
    """`[count, classes, window]` rows of the features of `name`, from those of `cases` who have that input.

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
