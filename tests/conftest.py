import gc
import os
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import latentjax
from latentjax.data.phantom import write_phantom

# The tests compile hundreds of programs and run each briefly, so they skip LLVM's costliest passes.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the user's own cache out of the tests, unless LATENTJAX_CACHE names one to reuse."""
    base = tmp_path_factory.getbasetemp()
    # Processes that run tests side by side share it, so that each program is compiled once.
    os.environ.setdefault(
        "LATENTJAX_CACHE", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")
    )


@pytest.fixture(scope="module", autouse=True)
def room_for_compiled_code():
    """Each compiled program takes memory mappings, of which Linux gives a process 65,530. Past that, XLA crashes."""
    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def full_precision():
    """For a test that calls a network itself. A GPU otherwise rounds the factors of a product to 10 bits."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def random_weights(tmp_path_factory):
    """A folder with random weights for the first stage of ResNet-50, under torchvision's names."""
    rng, tensors = np.random.default_rng(0), {}

    def add(convolution, norm, out, into, size):
        kernel = rng.normal(0, (into * size**2) ** -0.5, (out, into, size, size))
        tensors[f"{convolution}.weight"] = kernel.astype(np.float32)
        for name, value in {"weight": 1, "bias": 0.1, "running_mean": 0, "running_var": 1}.items():
            tensors[f"{norm}.{name}"] = np.full(out, value, np.float32)

    add("conv1", "bn1", 64, 3, 7)
    add("layer1.0.downsample.0", "layer1.0.downsample.1", 256, 64, 1)
    for block in range(3):
        for layer, shape in enumerate([(64, 256 if block else 64, 1), (64, 64, 3), (256, 64, 1)], start=1):
            add(f"layer1.{block}.conv{layer}", f"layer1.{block}.bn{layer}", *shape)
    folder = tmp_path_factory.mktemp("weights")
    save_file(tensors, folder / "model.safetensors")
    return str(folder)


@pytest.fixture(scope="session")
def scan_options(random_weights):
    """Quick settings for scans. Tests that share them share compiled code."""
    return {"weights": random_weights, "stage": 1, "dense": 32, "steps": 50, "prototypes": 4}


@pytest.fixture(scope="session")
def phantom(tmp_path_factory):
    """20 synthetic people, each with one MRI triplet and one DaT image."""
    folder = tmp_path_factory.mktemp("phantom") / "old"
    write_phantom(folder, per_group=4, seed=0, mri_slices=3)
    return folder


@pytest.fixture(scope="session")
def new_phantom(tmp_path_factory):
    """10 other synthetic people."""
    folder = tmp_path_factory.mktemp("phantom") / "new"
    write_phantom(folder, per_group=2, seed=1, mri_slices=3, prefix="new")
    return folder


@pytest.fixture(scope="session")
def scan_model(phantom, scan_options):
    return latentjax.train(phantom, **scan_options)


@pytest.fixture(scope="session")
def score_options():
    """Quick settings for the tables of `make_scores`."""
    grid = {"layers": "16-4", "bins": 3, "noise": (0.1, 0.3), "decay": 1.0, "sae_steps": 100, "least_members": 1}
    return {"label": "group", "subject": "person", "prototypes": 4, **grid}


@pytest.fixture(scope="session")
def make_scores():
    """Synthetic tables of five scores, of which the first three tell `ill` from `well`."""

    def make(people=60, seed=0, effect=1.5):
        rng, ill = np.random.default_rng(seed), np.arange(people) % 2
        scores = rng.normal(size=(people, 5)) - effect * np.outer(ill, [1, 1, 1, 0, 0])
        table = pd.DataFrame(scores.round(4), columns=["recall", "naming", "fluency", "span", "trails"])
        return table.assign(person=[f"p{seed}-{at:03}" for at in range(people)], group=np.where(ill, "ill", "well"))

    return make


@pytest.fixture(scope="session")
def score_model(make_scores, score_options):
    return latentjax.train(make_scores(), **score_options)
