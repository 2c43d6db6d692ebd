"""Other numbers of devices and hosts, as real processes. The data is synthetic."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from collections import Counter

import jax
import numpy as np
import pandas as pd
import pytest

import latentjax
from latentjax.alignment.phantom import write_heads
from latentjax.config.running import Running
from latentjax.runtime import hosts

# No batch divides evenly among two devices or four, and nor do the ten images of a modality among four.
UNEVEN = {"pairs": (5, 3), "fine_tune": 1, "tune_steps": 3, "tune_pairs": (1, 1), "inner_folds": 0}

LAUNCH = """
import sys
from latentjax.cli.main import main
{}
sys.exit(main())
"""
DIE_IN_A_SAVE = """
import os, signal
import orbax.checkpoint as orbax
finalize = orbax.PyTreeCheckpointHandler.finalize
def finalize_or_die(handler, path):
    if "tuned" in str(path) and any(path.parent.parent.glob("step_1")):
        os.kill(os.getpid(), signal.SIGKILL)
    finalize(handler, path)
orbax.PyTreeCheckpointHandler.finalize = finalize_or_die
"""
COUNT_SERIES = """
from latentjax.features import extraction
load = extraction._load
extraction._load = lambda series: print("encoding a series") or load(series)
"""


@pytest.fixture(scope="module")
def table(new_phantom, make_scores, tmp_path_factory):
    """Scans and scores together, so that one run extracts, trains a head, fine-tunes and sweeps."""
    people = sorted(new_phantom.glob("*/*"))
    path = tmp_path_factory.mktemp("devices") / "cohort.csv"
    make_scores(len(people)).assign(
        group=[person.parent.name for person in people],
        mri=[person / "mri" for person in people],
        dat=[person / "dat" for person in people],
    ).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def options(scan_options, score_options):
    return score_options | scan_options | UNEVEN | {"images": ("mri", "dat"), "prototypes": 2, "pretrain_steps": 0}


@pytest.fixture(scope="module")
def on_one_device(table, options):
    if jax.default_backend() != "cpu":
        pytest.skip("the other runs are on simulated CPU devices, which round otherwise than an accelerator")
    latentjax.train(table, table.parent / "one", **options)
    return table.parent / "one"


@pytest.fixture
def launch(table, options, tmp_path):
    started = []

    def start(devices, prelude="", **more):
        flags = [
            f"--{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
            for name, value in {"data": table, "out": tmp_path / "model", **options, **more}.items()
        ]
        # An empty feature cache, so that these devices do the extraction.
        environment = os.environ | {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "LATENTJAX_CACHE": str(tmp_path / "cache"),
            "JAX_COMPILATION_CACHE_DIR": os.path.join(os.environ["LATENTJAX_CACHE"], "compiled"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        command = [sys.executable, "-c", LAUNCH.format(prelude), "train", *flags]
        started.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def assert_same_model(folder, reference):
    model, expected = latentjax.load_model(folder), latentjax.load_model(reference)
    logs = [pd.read_csv(each / "training_log.csv") for each in (folder, reference)]
    pd.testing.assert_frame_equal(*logs, rtol=1e-3)
    exemplars = expected.prototypes.exemplars
    np.testing.assert_allclose(model.network(exemplars).logits, expected.network(exemplars).logits, atol=1e-3)
    np.testing.assert_allclose(model.prototypes.centroids, expected.prototypes.centroids, atol=1e-2)
    tuned, wanted = (
        np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(each.preprocessor.backbone.tuned)])
        for each in (model, expected)
    )
    # Adam takes a whole step even along a gradient that is only rounding, so a few weights differ by one.
    assert np.abs(tuned - wanted).mean() < 0.01 * expected.settings.tune_learning_rate


def test_a_run_killed_in_a_save_on_four_devices_resumes_on_two(launch, on_one_device, tmp_path):
    assert launch(4, DIE_IN_A_SAVE, checkpoint_seconds=0).wait(300) == -signal.SIGKILL
    tuned = tmp_path / "model.checkpoints" / "repeat1-fold1-final-tuned"
    assert [path.name for path in tuned.glob("step_*")] == ["step_1"]
    assert any(tuned.glob(".partial-*"))
    assert launch(2, resume=True).wait(300) == 0
    assert_same_model(tmp_path / "model", on_one_device)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "model"]


def test_two_hosts_share_the_images_and_the_first_writes(launch, on_one_device, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = {"hosts": 2, "coordinator": f"127.0.0.1:{free.getsockname()[1]}", "checkpoint_seconds": 0}
    first = launch(1, COUNT_SERIES, host=0, **shared)
    second = launch(1, COUNT_SERIES, host=1, out=tmp_path / "unused", **shared)
    for process in (first, second):
        printed, _ = process.communicate(timeout=300)
        assert process.returncode == 0
        # Half of the 20 series, with the pretrained backbone and with the tuned one.
        assert printed.count("encoding a series") == 2 * 10
    assert_same_model(tmp_path / "model", on_one_device)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "model"]


SAY_WHERE = """
from latentjax.alignment import cohorts
from latentjax.runtime import machine
from latentjax.training import learners
def telling(what, work):
    return lambda *given: sys.stdout.write(f"{what} {machine.working_devices()[0].id}\\n") and work(*given)
learners.train_scan_head = telling("head", learners.train_scan_head)
cohorts.measure_brain = telling("brain", cohorts.measure_brain)
"""


def test_devices_and_hosts_each_take_their_share_of_the_networks_and_the_volumes(scan_options, tmp_path, monkeypatch):
    if jax.default_backend() != "cpu":
        pytest.skip("the other runs are on simulated CPU devices")
    write_heads(tmp_path / "heads", 4, 0)
    options = scan_options | {
        "inputs": "mri",
        "folds": 2,
        "repeats": 1,
        "inner_folds": 2,
        "prototypes": 2,
        "baselines": False,
    }
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = {"data": tmp_path / "heads", "hosts": 2, "coordinator": f"127.0.0.1:{free.getsockname()[1]}"}
    processes = []
    for host, own in enumerate([options | shared | {"host": host, "out": tmp_path / str(host)} for host in (0, 1)]):
        cache = {
            "JAX_COMPILATION_CACHE_DIR": os.path.join(os.environ["LATENTJAX_CACHE"], "compiled"),
            "LATENTJAX_CACHE": str(tmp_path / f"cache{host}"),
        }
        command = [
            sys.executable,
            "-c",
            LAUNCH.format(SAY_WHERE),
            "cross_validate",
            *(f"--{name}={value}" for name, value in own.items()),
        ]
        processes.append(
            subprocess.Popen(
                command, env=os.environ | cache | {"JAX_NUM_CPU_DEVICES": "2"}, stdout=subprocess.PIPE, text=True
            )
        )
    try:
        lines = [line for process in processes for line in process.communicate(timeout=400)[0].splitlines()]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    shares = {
        what: sorted(Counter(line for line in lines if line.startswith(f"{what} ")).values())
        for what in ("head", "brain")
    }
    assert shares == {"head": [1, 1, 2, 2], "brain": [2, 2, 2, 2]}
    # With the hosts' own brains, since alignment magnifies rounding and eight subjects magnify that again.
    shutil.copytree(tmp_path / "cache1" / "brains", tmp_path / "cache0" / "brains", dirs_exist_ok=True)
    monkeypatch.setenv("LATENTJAX_CACHE", str(tmp_path / "cache0"))
    alone = latentjax.cross_validate(tmp_path / "heads", **options).predictions
    np.testing.assert_allclose(pd.read_csv(tmp_path / "0/predictions.csv")["p_patient"], alone["p_patient"], atol=2e-3)
    assert (
        pd.read_csv(tmp_path / "0/training_log.csv").groupby("network").size().tolist() == [scan_options["steps"]] * 6
    )


def test_hosts_connect_only_when_asked_and_never_look_for_a_cluster(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *given, **named: calls.append((given, named)))
    hosts.join(Running())
    assert not calls
    hosts.join(Running(hosts=2, host=0, coordinator="127.0.0.1:5000"))
    ((given, named),) = calls
    assert given == ("127.0.0.1:5000", 2, 0)
    assert named["cluster_detection_method"] == "deactivate"
    assert named["coordinator_bind_address"] == "127.0.0.1:5000"


@pytest.mark.parametrize(
    ("given", "flag"),
    [
        ({"hosts": 2}, "its own --host, from 0 to 1"),
        ({"hosts": 2, "host": 2}, "its own --host, from 0 to 1"),
        ({"hosts": 2, "host": 0}, "^--coordinator must"),
        ({"hosts": 2, "host": 0, "coordinator": "127.0.0.1"}, "^--coordinator must"),
        ({"host": 0, "coordinator": "127.0.0.1:5000"}, "their number with --hosts"),
    ],
)
def test_half_a_launch_is_refused(given, flag):
    with pytest.raises(latentjax.InputError, match=flag):
        Running(**given)


@pytest.mark.parametrize("costs", [[], [7], [1] * 10, [100, 1, 1, 1, 30, 2]])
@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_the_hosts_shares_cover_everything_once(monkeypatch, costs, count):
    monkeypatch.setattr(jax, "process_count", lambda: count)
    shares = []
    for host in range(count):
        monkeypatch.setattr(jax, "process_index", lambda host=host: host)
        shares.append(list(range(len(costs)))[hosts.own_share(costs)])
        assert sum(costs[at] for at in shares[-1]) <= sum(costs) / count + max(costs, default=0)
    assert [at for share in shares for at in share] == list(range(len(costs)))
