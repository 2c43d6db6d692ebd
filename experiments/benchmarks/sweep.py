"""Sweeps of stacked autoencoders beside PyTorch with a process on each core. Our time includes compiling."""

import functools
import itertools
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor

import jax
import numpy as np
import torch

from experiments.benchmarks import torch_peers
from experiments.benchmarks.timing import Row, seconds
from experiments.mci_subtypes import TASKS, generated_cohort, task_study
from latentjax.config.training import Settings, make_settings
from latentjax.data.splits import Split, stratified_folds
from latentjax.data.synthetic_scores import synthetic_waves
from latentjax.models.batches import SCORES
from latentjax.runtime import machine
from latentjax.training.ensembles import train_ensembles
from latentjax.training.inference import run_network
from latentjax.training.learner import TrainingSet
from latentjax.training.study import Study

Tasks = Sequence[tuple[Study, list[Split]]]


def run() -> list[Row]:
    cohort = generated_cohort(synthetic_waves()[0])
    paper, default = (make_settings({"preset": preset}, has_scans=False) for preset in ("paper", "default"))
    grid = {"preset": "paper", "sparsity": (0.0, 0.1, 1.0), "decay": (0.0, 0.01, 0.1, 1.0)}
    # Each sweep is five folds of its tasks and repeats, over its grid.
    sweeps = {
        "300 models, paper's recipe": (make_settings(grid, has_scans=False), TASKS[:1], 5, 5.0),
        "twelve tasks on one wave, paper's recipe": (paper, TASKS, 1, 8.0),
        "twelve tasks on one wave, --solver gradient": (default, TASKS, 1, 8.0),
    }
    rows = []
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(machine.cores(), context, torch.set_num_threads, (1,)) as pool:
        list(pool.map(_warm_up, range(4 * machine.cores())))
        for name, (settings, chosen, repeats, target) in sweeps.items():
            studies = [task_study(cohort, task, settings) for task in chosen]
            tasks = [
                (study, [s for at in range(repeats) for s in stratified_folds(study.labels, study.cases, 5, (at,))])
                for study in studies
            ]
            accuracies: list[list[float]] = [[], []]
            jax.clear_caches()
            ours = seconds(functools.partial(_ours, tasks, accuracies[0]))
            theirs = seconds(functools.partial(_theirs, tasks, accuracies[1], pool))
            detail = "{} models in {:.1f} s against {:.1f} s; mean accuracy {:.3f} against {:.3f}".format(
                len(accuracies[0]), ours, theirs, *map(np.mean, accuracies)
            )
            rows.append(Row(f"sweep of {name}", "PyTorch", theirs / ours, target, detail))
    return rows


def _ours(tasks: Tasks, accuracies: list[float]) -> None:
    for study, splits in tasks:
        networks = train_ensembles(study, [TrainingSet(*split, (at,)) for at, split in enumerate(splits)])
        for network, (_, test) in zip(networks, splits, strict=True):
            answers = run_network(network, study.examples, test, "member_logits").argmax(axis=-1)
            accuracies += list((answers == study.labels.codes[test, None]).mean(axis=0))


def _theirs(tasks: Tasks, accuracies: list[float], pool: Executor) -> None:
    jobs = [
        pool.submit(_torch_group, study.examples.features[SCORES], study.labels.codes, split, study.settings, bins)
        for study, splits in tasks
        for split in splits
        for bins in study.settings.bins
    ]
    accuracies += [accuracy for job in jobs for accuracy in job.result()]


def _torch_group(scores: np.ndarray, codes: np.ndarray, split: Split, settings: Settings, bins: int) -> list[float]:
    edges = np.quantile(scores[split.train], np.linspace(0, 1, bins + 1), axis=0).T
    ramps = np.clip((scores[..., None] - edges[:, :-1]) / np.maximum(np.diff(edges), 1e-9), 0, 1)
    ramps = (ramps - ramps[split.train].mean(axis=0)) / np.sqrt(ramps[split.train].var(axis=0).sum(axis=1))[:, None]
    x = torch.tensor(ramps.reshape(len(ramps), -1) * min(1, 16 / scores.shape[1]), dtype=torch.float32)
    y, widths = torch.from_numpy(codes), tuple(map(int, settings.layers[0].split("-")))
    steps, accuracies = (settings.pretrain_steps, settings.sae_steps), []
    for point in itertools.product(settings.sparsity, settings.noise, settings.decay):
        stack = torch_peers.train_stack(
            x[split.train], y[split.train], widths, point, steps, settings.sae_batch, settings.sae_learning_rate
        )
        accuracies.append(float((stack(x[split.test]).argmax(dim=1) == y[split.test]).float().mean()))
    return accuracies


def _warm_up(_: int) -> None:
    """The peer's imports and process start-up are not timed."""
    torch_peers.train_stack(torch.randn(8, 2), torch.arange(8) % 2, (2,), (0, 0, 0), (1, 1), 4, 0.01)
