"""Sweeps of stacked autoencoders beside batched PyTorch, with a process on each core. Our time includes compiling."""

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
    """Five folds of the twelve tasks, over the paper's grid."""
    cohort, settings = generated_cohort(synthetic_waves()[0]), make_settings({"preset": "paper"}, has_scans=False)
    studies = [task_study(cohort, task, settings) for task in TASKS]
    tasks = [(study, list(stratified_folds(study.labels, study.cases, 5, (0,)))) for study in studies]
    accuracies: list[list[float]] = [[], []]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(machine.cores(), context, torch.set_num_threads, (1,)) as pool:
        list(pool.map(_warm_up, range(4 * machine.cores())))
        jax.clear_caches()
        ours = seconds(functools.partial(_ours, tasks, accuracies[0]))
        theirs = seconds(functools.partial(_theirs, tasks, accuracies[1], pool))
        warm = seconds(functools.partial(_ours, tasks, []))
    detail = "{} models in {:.1f} s ({:.1f} s warm) against {:.1f} s; mean accuracy {:.3f} against {:.3f}".format(
        len(accuracies[0]), ours, warm, theirs, *map(np.mean, accuracies)
    )
    return [Row("sweep of the twelve tasks, paper's recipe", "batched PyTorch", theirs / ours, 2.0, detail)]


def _ours(tasks: Tasks, accuracies: list[float]) -> None:
    for study, splits in tasks:
        networks = train_ensembles(study, [TrainingSet(*split, (at,)) for at, split in enumerate(splits)])
        for network, (_, test) in zip(networks, splits, strict=True):
            answers = run_network(network, study.examples, test, "member_logits").argmax(axis=-1)
            accuracies += list((answers == study.labels.codes[test, None]).mean(axis=0))


def _theirs(tasks: Tasks, accuracies: list[float], pool: Executor) -> None:
    jobs = [
        pool.submit(_torch_task, study.examples.features[SCORES], study.labels.codes, splits, study.settings)
        for study, splits in tasks
    ]
    accuracies += [accuracy for job in jobs for accuracy in job.result()]


def _torch_task(scores: np.ndarray, codes: np.ndarray, splits: list[Split], settings: Settings) -> list[float]:
    """All the folds and grid points of one task in one batch."""
    grid = list(itertools.product(settings.sparsity, settings.noise, settings.decay))
    scaled = [
        (scores - scores[train].mean(axis=0)) / scores[train].std(axis=0) * min(1, 16 / scores.shape[1])
        for train, _ in splits
    ]
    masks = (np.array([np.isin(np.arange(len(codes)), split[at]) for split in splits]) for at in (0, 1))
    x, train, test = (torch.from_numpy(each.repeat(len(grid), axis=0)) for each in (np.array(scaled, "f4"), *masks))
    y = torch.from_numpy(codes)
    right = torch_peers.train_stacks(x, y, train, torch.tensor(grid * len(splits)), settings).argmax(dim=2) == y
    return ((right & test).sum(1) / test.sum(1)).tolist()


def _warm_up(_: int) -> None:
    """Neither side's imports are timed."""
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
