"""Projection beside an explicit Jacobian, and a whole update at the paper's size, on synthetic features."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.benchmarks.timing import Row, race, seconds
from latentjax.checks.fingerprints import take_fingerprints
from latentjax.config.reading import Reading
from latentjax.config.training import make_settings
from latentjax.config.update import UpdateSettings
from latentjax.data.cohort import IMAGE_SIZE, Case, Cohort
from latentjax.data.slice_prints import print_slices
from latentjax.diagnosis.decision import Decision
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Prototypes, cluster, describe
from latentjax.features.backbones import pretrained
from latentjax.features.examples import Examples
from latentjax.inputs.kind import EncodedCases, TrainingRange
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.batches import Input
from latentjax.models.gram import dense_gram
from latentjax.models.scan_head import ScanHead
from latentjax.training.heads import train_scan_head
from latentjax.training.inference import run_network
from latentjax.training.study import label_cases
from latentjax.transforms.calibration import Calibration
from latentjax.transforms.projection import project_gradients
from latentjax.updates.update import update_model

FEATURES, STEP = 2048, 1e-4
NEW_EXAMPLES = (163, 163, 162)
OLD_EXAMPLES = (25,) * 40
MOST_BYTES, MOST_SECONDS = 2e9, 180


def run() -> list[Row]:
    return [one_projection("cnn_rnn"), one_projection("cnn"), *whole_update("cnn_rnn"), *whole_update("cnn")]


def one_projection(head: str) -> Row:
    """With as many constraints as let the Jacobian alone fit in the memory allowed for a whole update."""
    settings = make_settings({"preset": "paper", "head": head}, has_scans=True)
    module, rng = ScanHead(("dat", "mri"), 2, settings.dense, settings.recurrent), np.random.default_rng(0)

    def batch(size: int) -> dict[str, Input]:
        shapes = {"dat": (size, 1, FEATURES), "mri": (size, settings.window, FEATURES)}
        return {name: Input(jnp.asarray(rng.normal(size=shape)), jnp.ones(size)) for name, shape in shapes.items()}

    variables = jax.jit(module.init)(jax.random.key(0, impl="rbg"), batch(1))
    params = variables["params"]
    rows = int(MOST_BYTES // (4 * optax.tree.size(params)))
    inputs = batch(rows)

    def margins(params: Any, inputs: dict[str, Input]) -> jax.Array:
        logits, _ = module.apply({**variables, "params": params}, inputs)
        return logits[..., 1] - logits[..., 0]

    held = margins(params, inputs)
    optimizer = project_gradients(
        lambda params: margins(params, inputs) - held,
        optax.scale(STEP),
        gram_fn=lambda params: dense_gram(lambda: margins(params, inputs), {}),
        tolerance=1e-3,
    )

    @jax.jit
    def ours(params: Any, _: Any, gradient: Any) -> Any:
        """A whole step as users take it, which also comes back onto the constraints. The peer only projects."""
        return optax.tree.scale(1 / STEP, optimizer.update(gradient, optimizer.init(params), params)[0])

    @jax.jit
    def explicit(params: Any, inputs: dict[str, Input], gradient: Any) -> Any:
        jacobian = jax.vmap(jax.grad(margins), (None, 0))(params, inputs)
        blocks = [block.reshape(rows, -1) for block in jax.tree.leaves(jacobian)]
        slopes = sum(block @ part.ravel() for block, part in zip(blocks, jax.tree.leaves(gradient), strict=True))
        weights = jnp.linalg.solve(sum(block @ block.T for block in blocks), slopes)
        return jax.tree.map(lambda part, block: part - jnp.tensordot(weights, block, 1), gradient, jacobian)

    gradient = jax.jit(jax.grad(lambda params, other: margins(params, other).sum()))(params, batch(rows))
    given = (params, inputs, gradient)
    first = seconds(lambda: jax.block_until_ready(ours(*given)))
    error = optax.tree.norm(optax.tree.sub(ours(*given), explicit(*given))) / optax.tree.norm(gradient)
    if not error < 0.05:
        raise RuntimeError(f"The two projections differ by {error:.1e} of the gradient.")
    own, peer = race(
        lambda: jax.block_until_ready(ours(*given)), lambda: jax.block_until_ready(explicit(*given)), warm=False
    )
    detail = f"{own:.2f} s against {peer:.2f} s; first call {first:.0f} s; they differ by {error:.0e}"
    return Row(
        f"one step of project_gradients, {head}, {rows} constraints", "explicit Jacobian", peer / own, None, detail
    )


def whole_update(head: str) -> list[Row]:
    """In a fresh process, so that the time includes compiling and the peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        taken, peak, wrong = pool.submit(_measure_update, *_paper_sized(head)).result()
    name = f"update of {head}, {sum(NEW_EXAMPLES)} examples each constrained, {wrong} wrong before"
    return [
        Row(f"{name}: time", f"{MOST_SECONDS} s", MOST_SECONDS / taken, 1, f"{taken:.0f} s"),
        Row(f"{name}: memory", f"{MOST_BYTES / 1e9:.0f} GB", MOST_BYTES / peak, 1, f"{peak / 1e9:.2f} GB"),
    ]


def _measure_update(model: Model, new: EncodedCases, old: EncodedCases) -> tuple[float, int, int]:
    codes = label_cases(new.cohort, model.classes).codes[new.examples.case]
    wrong = np.sum(run_network(model.network, new.examples, new.examples.rows(new.cases)).logits.argmax(1) != codes)
    start = time.perf_counter()
    update_model(model, new, old, UpdateSettings(force_labels=True, constrain="examples"))
    taken = time.perf_counter() - start
    # `getrusage` would count the peak of the parent process too.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return taken, 1024 * int(kilobytes), int(wrong)


def _paper_sized(head: str) -> tuple[Model, EncodedCases, EncodedCases]:
    """The paper's head, briefly trained, and three new subjects who look like the other class."""
    settings = make_settings({"preset": "paper", "head": head, "steps": 10, "pairs": (16, 2)}, has_scans=True)
    rng = np.random.default_rng(0)
    signal = 0.1 * rng.normal(size=FEATURES)
    old = _group(rng, OLD_EXAMPLES, signal, settings.window)
    new = _group(rng, NEW_EXAMPLES, -signal / 2, settings.window)
    labels = label_cases(old.cohort, old.cohort.classes)
    network = train_scan_head(old.examples, labels, old.cases, settings, (0,))
    latents = run_network(network, old.examples, old.examples.rows(old.cases)).latent
    clusters = cluster(latents, old.examples, labels, old.cases, settings, (0,))
    cards, rows = describe(clusters, latents, old.examples, labels, old.cases, [])
    scans = TrainingRange(np.zeros(FEATURES), np.ones(FEATURES), 1e9)
    model = Model(
        classes=labels.classes,
        positive=None,
        reading=Reading(),
        settings=settings,
        preprocessor=Preprocessor(("dat", "mri"), ("mri",), settings.window, pretrained(settings, "unused")),
        network=network,
        prototypes=Prototypes(tuple(cards), clusters.centroids, 1.0, old.examples.inputs(rows), latents[rows], {}),
        calibration=Calibration(1.0, (0.0, 0.0)),
        decision=Decision((0.5, 0.5), (0.0, 0.0), False),
        ranges={"dat": scans, "mri": scans},
        referral=None,
        fingerprints=(take_fingerprints(*old),),
        history=(
            {
                "step": "train",
                "subjects": dict.fromkeys(labels.classes, len(OLD_EXAMPLES) // 2),
                "unlabelled_subjects": 0,
            },
        ),
    )
    return model, new, old


def _group(rng: np.random.Generator, sizes: tuple[int, ...], signal: np.ndarray, window: int) -> EncodedCases:
    case = np.repeat(np.arange(len(sizes)), sizes)
    features, index = {}, {}
    for name, width in (("dat", 1), ("mri", window)):
        people = rng.normal(size=(len(sizes), FEATURES)) / 2 + np.outer(np.arange(len(sizes)) % 2 * 2 - 1, signal)
        features[name] = people.astype("f4")[case.repeat(width)] + rng.standard_normal(
            (len(case) * width, FEATURES), "f4"
        )
        index[name] = np.arange(len(case) * width).reshape(-1, width)
    cohort = Cohort(tuple(Case(str(at), str(at % 2)) for at in range(len(sizes))), synthetic=True)
    # A slice of noise for each subject, by which the model knows its own.
    slices = rng.integers(256, size=(len(sizes), 1, IMAGE_SIZE, IMAGE_SIZE, 1), dtype=np.uint8)
    prints = [print_slices(own, [rng.bytes(32)]) for own in slices]
    examples = Examples(features, index, case, slice_prints=prints)
    return EncodedCases(cohort, examples, np.arange(len(sizes)))
