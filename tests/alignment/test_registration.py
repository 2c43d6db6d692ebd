import re

import chex
import jax
import nibabel
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

import latentjax
from experiments import altered_heads
from experiments.altered_heads import distance
from latentjax.alignment.brains import measure_brain, regions
from latentjax.alignment.cohorts import fault_of
from latentjax.alignment.phantom import Head, draw_binding, generate_dat, generate_head
from latentjax.alignment.ratios import RATIOS
from latentjax.alignment.template import striatum, template
from latentjax.data.cohort import Volume


@pytest.fixture(scope="module")
def head():
    return generate_head(np.random.default_rng(0))


@pytest.fixture(scope="module")
def found(head):
    return align(head)


@pytest.fixture(scope="module")
def real_head(shared_data):
    image = nibabel.load(sorted((shared_data / "ixi").rglob("*.nii.gz"))[1])
    head = Head(image.get_fdata(dtype=np.float32), image.affine, None)
    return head._replace(matrix=align(head).matrix.astype(float))


def align(head, follow=None):
    return jax.device_get(latentjax.align(head.volume, head.affine, follow))


def brain_of(head, follow=None):
    return measure_brain(Volume(head.volume, head.affine), align(head, follow))


@pytest.mark.parametrize("seed", range(4))
def test_the_pose_of_a_generated_head_is_found(seed):
    head = generate_head(np.random.default_rng(seed))
    assert distance(align(head).matrix, head.matrix) < 2


@pytest.mark.parametrize("change", altered_heads.CHANGES)
def test_a_real_head_is_found_again_after_a_known_change(real_head, change):
    altered = change(real_head, np.random.default_rng(0))
    brain = brain_of(altered)
    assert distance(brain["matrix"], altered.matrix) < {"like_pet": 5, "like_flair": 2.5}.get(change.__name__, 2)
    assert fault_of(brain) is None


def test_simpleitk_agrees(real_head):
    pytest.importorskip("SimpleITK")
    from experiments.benchmarks.simpleitk_peer import register

    assert distance(register(*real_head[:2]), real_head.matrix) < 5


def test_the_order_of_the_axes_and_the_unit_of_brightness_play_no_part(head, found):
    image = nibabel.Nifti1Image(1e-6 * head.volume - 1e-5, head.affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
    assert distance(align(Head(image.get_fdata(), image.affine, None)).matrix, found.matrix) < 0.3


def test_it_can_be_traced(head, found):
    mapped = jax.jit(jax.vmap(latentjax.align, (0, None)))(np.stack([head.volume, -head.volume]), head.affine)
    chex.assert_shape(mapped.warp, (2, 3, 49, 57, 45))
    assert max(distance(matrix, found.matrix) for matrix in np.asarray(mapped.matrix)) < 0.1
    with pytest.raises(latentjax.InputError, match="3D volume"):
        latentjax.align(head.volume[0], head.affine)


def test_the_warp_takes_up_a_local_contraction_and_records_its_volume(head, found):
    offset = head.places - (26, -16, -18)
    read_at = head.places + 0.7 * np.exp(-(offset**2).sum(axis=-1, keepdims=True) / 200) * offset
    voxels = apply_affine(np.linalg.solve(head.affine, head.matrix), read_at)
    shrunk = head._replace(volume=ndimage.map_coordinates(head.volume, np.moveaxis(voxels, -1, 0), order=1))
    ratios = (brain_of(shrunk)["voxels"] / brain_of(head)["voxels"])[regions().values.sum() :]
    place = template().places[::2, ::2, ::2][regions().volumes][ratios.argmin()]
    assert ratios.min() < 0.8 and np.linalg.norm(place - (26, -16, -18)) < 10


def test_nothing_outside_the_brain_is_kept_with_it(head, found):
    marked = head.volume + np.float32(500) * (head.places[..., 0] > 84)
    before, after = (measure_brain(Volume(each, head.affine), found) for each in (head.volume, marked))
    for field in ("voxels", "image"):
        np.testing.assert_array_equal(before[field], after[field])
    assert (before["outside"] != after["outside"]).any()


@pytest.mark.parametrize("follows", [False, True])
@pytest.mark.parametrize(("side", "other"), [("left", "right"), ("right", "left")])
def test_a_dat_scan_is_aligned_and_its_ratios_know_the_side(head, found, follows, side, other):
    dat = generate_dat(np.random.default_rng(0), head, dict.fromkeys(striatum(), 7.0) | {f"putamen_{side}": 1.0})
    brain = brain_of(dat, found if follows else None)
    ratios = dict(zip(RATIOS, brain["ratios"], strict=True))
    assert fault_of(brain) is None and distance(brain["matrix"], dat.matrix) < 3
    assert ratios[f"putamen_{side}"] < 0.4 * ratios[f"putamen_{other}"]
    assert ratios["putamen_asymmetry"] > 3 * ratios["caudate_asymmetry"]


def test_a_follower_moves_rigidly_and_keeps_the_warp(head, found):
    rng = np.random.default_rng(1)
    follower = align(generate_dat(rng, head, draw_binding(rng, True)), found)
    motion = (follower.matrix @ np.linalg.inv(found.matrix))[:3, :3]
    np.testing.assert_allclose(motion @ motion.T, np.eye(3), atol=2e-3)
    np.testing.assert_array_equal(follower.warp, found.warp)


def test_ratios_are_those_of_a_sharp_image(found):
    uptake = template().brain * (1 + 3 * striatum()["putamen_left"] + striatum()["putamen_right"]).astype(np.float32)
    volume = Volume(uptake, from_matvec(2 * np.eye(3), (-96, -128, -72)))
    brain = measure_brain(volume, found._replace(matrix=np.eye(4), warp=0 * found.warp))
    np.testing.assert_allclose(brain["ratios"], [0, 0, 3, 1, brain["ratios"][4], 1], atol=1e-3)


def turned_header(head, degrees):
    return head._replace(affine=from_matvec(Rotation.from_rotvec(degrees, degrees=True).as_matrix()) @ head.affine)


FAULTS = {
    "blank": (lambda head, rng: head._replace(volume=0 * head.volume), "does not match"),
    "noise": (lambda head, rng: head._replace(volume=rng.random(head.volume.shape, np.float32)), "does not match"),
    "ball": (
        lambda head, rng: head._replace(volume=np.float32(np.linalg.norm(head.places / (75, 95, 75), axis=-1) < 1)),
        "does not match",
    ),
    "back to front": (lambda head, rng: turned_header(head, (0, 0, 180)), "left and right"),
    "upside down": (lambda head, rng: turned_header(head, (180, 0, 0)), "left and right|does not match"),
    "voxels twice too large": (lambda head, rng: head._replace(affine=np.diag([2, 2, 2, 1]) @ head.affine), "."),
    "one side only": (lambda head, rng: head._replace(volume=head.volume[:30]), "in view|does not match"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_what_is_no_well_placed_brain_is_named(head, name):
    spoil, message = FAULTS[name]
    assert re.search(message, fault_of(brain_of(spoil(head, np.random.default_rng(0)))) or "")
