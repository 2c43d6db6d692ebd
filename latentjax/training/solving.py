"""A network in closed form for any inputs. Updates and students learn with it, whatever their first network is."""

from collections.abc import Sequence

from latentjax.data.splits import Labels
from latentjax.features.examples import Examples
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.batches import SCORES
from latentjax.models.network import Network
from latentjax.runtime import machine
from latentjax.training.closed_form import solve_ensemble
from latentjax.training.learner import NestedNetworks, Trained, TrainingSet
from latentjax.training.learners import fuse
from latentjax.training.linear import fit_linear_head


def solve_nested(
    preprocessor: Preprocessor, examples: Examples, labels: Labels, sets: Sequence[TrainingSet]
) -> NestedNetworks:
    """An ensemble on scores and a linear head on each other input, fused. A case must have one item of each."""

    def solve(job: tuple[str, TrainingSet]) -> Network:
        name, (cases, _, seed) = job
        if name == SCORES:
            return solve_ensemble(examples.features[SCORES], labels, cases, seed)
        return fit_linear_head(name, examples, labels, cases)

    networks = machine.side_by_side("Solving", solve, [(name, one) for name in examples.index for one in sets])
    parts = [[Trained(one, next(networks), preprocessor, examples) for one in sets] for _ in examples.index]
    return fuse(parts, labels) if len(parts) > 1 else parts[0]
