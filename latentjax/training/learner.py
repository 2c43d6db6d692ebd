"""The protocol of learners: training sets in, networks out."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from latentjax.data.splits import Labels
from latentjax.features.examples import Examples, case_weights
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.batches import Output
from latentjax.models.network import Network
from latentjax.runtime import machine
from latentjax.training.inference import run_network

if TYPE_CHECKING:
    from latentjax.training.study import Study


class TrainingSet(NamedTuple):
    """The cases of one network. `held_out` is the inner fold that it leaves out, and empty for a final network."""

    cases: np.ndarray
    held_out: np.ndarray
    seed: tuple[int, ...]

    @property
    def name(self) -> str:
        """As in `repeat1-fold2-inner3`, from the numbers that follow the user's own in `seed`."""
        *_, repeat, fold, inner = (0, 0, 0, *self.seed[1:])
        return f"repeat{repeat + 1}-fold{fold + 1}-{f'inner{inner}' if inner else 'final'}"


@dataclass(frozen=True, eq=False)
class Trained:
    """A network, with the preprocessor that feeds it and the whole cohort's examples from that preprocessor."""

    training_set: TrainingSet
    network: Network
    preprocessor: Preprocessor
    examples: Examples

    @functools.cached_property
    def _outputs(self) -> Output:
        return run_network(self.network, self.examples, np.arange(len(self.examples.case)))

    def outputs(self, cases: np.ndarray) -> Output:
        """For `examples.rows(cases)`. The network is run once, however many steps of fitting ask."""
        rows = self.examples.rows(cases)
        return Output(*(each[rows] for each in self._outputs))

    def pooled(self, cases: np.ndarray, method: str | None = None) -> np.ndarray:
        """Each case's mean logits, or its mean of what another `method` of the network gives."""
        rows = self.examples.rows(cases)
        values = run_network(self.network, self.examples, rows, method) if method else self._outputs.logits[rows]
        return self.examples.pool(values, cases)

    def with_constants(self, **constants: np.ndarray) -> "Trained":
        return replace(self, network=replace(self.network, constants=self.network.constants | constants))


# A final network, then the networks of its inner folds, which calibrate it.
NestedNetworks = list[Trained]
NestedSets = Sequence[TrainingSet]


class Learner:
    """Define `fit`. A learner that trains networks together, or chooses by inner folds, defines `fit_all` instead."""

    def fit(self, study: "Study", training_set: TrainingSet) -> Network:
        """A network that depends on no case outside `training_set.cases`, with logits for balanced classes."""
        raise NotImplementedError

    def fit_all(self, study: "Study", sets: Sequence[NestedSets]) -> Iterator[NestedNetworks]:
        every = [one for nested in sets for one in nested]
        networks = machine.side_by_side("Training", lambda one: self.fit(study, one), every)
        for nested in sets:
            yield [Trained(one, next(networks), study.preprocessor, study.examples) for one in nested]

    def describe(self, study: "Study") -> str:
        """Whatever decides the result beside the study's settings, so that no other learner resumes its run."""
        return type(self).__name__


def held_out(nested: NestedNetworks, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The classes and weights of the inner folds' test cases, fold after fold."""
    cases = np.concatenate([trained.training_set.held_out for trained in nested])
    return labels.codes[cases], case_weights(labels.subjects[cases])


def out_of_fold(nested: NestedNetworks, method: str | None = None) -> np.ndarray:
    """Pooled logits in the order of `held_out`."""
    return np.concatenate([trained.pooled(trained.training_set.held_out, method) for trained in nested[1:]])
