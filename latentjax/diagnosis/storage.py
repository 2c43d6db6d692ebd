"""A model as a folder: `model.json` and orbax arrays. docs/model-format.md describes it."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from pydantic import TypeAdapter

from latentjax.array_files import load_tree, save_tree
from latentjax.checks.fingerprints import Fingerprints
from latentjax.checks.score_profile import Relations, ScoreProfile
from latentjax.checks.traces import Traces
from latentjax.checks.units import Ranges
from latentjax.data.examples import Encoder
from latentjax.data.features import Backbone
from latentjax.diagnosis.calibration import Calibration
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Prototype, Prototypes
from latentjax.diagnosis.referral import Referral, Span
from latentjax.errors import InputError
from latentjax.models.autoencoders import Ensemble
from latentjax.models.bridge import Bridged, Heir, Narrowed
from latentjax.models.fusion import Fusion
from latentjax.models.layers import Input
from latentjax.models.network import Network
from latentjax.models.scan_head import ScanHead
from latentjax.outputs import PathLike
from latentjax.reading import Reading
from latentjax.settings import Settings

FORMAT = 2
MANIFEST, ARRAYS = "model.json", "arrays"
MODULES: dict[str, type[nn.Module]] = {
    "scan_head": ScanHead,
    "ensemble": Ensemble,
    "fusion": Fusion,
    "bridged": Bridged,
    "heir": Heir,
    "narrowed": Narrowed,
}


@dataclass(frozen=True)
class Manifest:
    """The part of a model that is not arrays. `arrays` is the tree of the rest, with numbers for leaves."""

    classes: tuple[str, ...]
    positive: str | None
    reading: Reading
    settings: Settings
    calibration: Calibration
    referral: Referral | None
    reach: dict[str, float]
    history: tuple[dict[str, Any], ...]
    synthetic: bool
    stale: bool
    parent: str | None
    modalities: tuple[str, ...]
    triplets: tuple[str, ...]
    columns: list[tuple[str, tuple[str, ...] | None]]
    backbone: dict[str, str] | None
    module: dict[str, Any]
    prototypes: tuple[Prototype, ...]
    radius: float
    fingerprint_columns: list[tuple[str, ...]]
    arrays: dict[str, Any]


_MANIFEST = TypeAdapter(Manifest)
_SHARED_FIELDS = (
    *("classes", "positive", "reading", "settings", "calibration"),
    *("referral", "reach", "history", "synthetic", "stale", "parent"),
)
_HASHES = ("slices", "rows", "named_rows", "names", "signatures", "signature_owners")
# The novelty of scans that a model of format 1 with no inner loop is taken to have met.
USUAL_REACH = 1.3


def identity(model: Model) -> str:
    """A digest of everything that the model held when it was first stored, or would hold if it were."""
    return model.stored_identity or _digest(*_take_apart(model))


def write_model(model: Model, folder: Path) -> None:
    """Writes into a new `folder`. Use it inside `outputs.staged`, so that a model appears whole or not at all."""
    content, arrays = _take_apart(model)
    folder.mkdir()
    libraries = {name: version(name) for name in ("latentjax", "jax", "flax", "optax", "orbax-checkpoint")}
    checksum = _digest(content, arrays)
    head = {
        "format": FORMAT,
        "identity": model.stored_identity or checksum,
        "checksum": checksum,
        "libraries": libraries,
    }
    (folder / MANIFEST).write_text(json.dumps({**head, "model": content}, indent=1), encoding="utf-8")
    save_tree(folder / ARRAYS, arrays)
    # Orbax only checks that this marker exists, but writes the folder's full path into it.
    for marker in (folder / ARRAYS).rglob("commit_success.txt"):
        marker.write_bytes(b"")
    try:
        load_model(folder)
    except InputError as error:
        raise InputError(f"The model could not be read back, so it was not kept. Try another folder. {error}") from None


def load_model(folder: PathLike, weights: str | None = None) -> Model:
    """Opens a stored model. `weights` says where its ResNet-50 weights are, if they came from a folder."""
    folder = Path(folder)
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a model: it has no {MANIFEST}. Give the folder that train wrote.")
    try:
        stored = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if stored["format"] > FORMAT:
            raise InputError(
                f"{folder} is a model of format {stored['format']}, and this latentjax reads up to {FORMAT}. "
                "Upgrade latentjax."
            )
        arrays = load_tree(folder / ARRAYS)
        if _digest(stored["model"], arrays) != stored["checksum" if stored["format"] > 1 else "identity"]:
            raise ValueError("its checksum does not match")
        content = _from_format_1(stored["model"]) if stored["format"] == 1 else stored["model"]
        model = _put_together(_MANIFEST.validate_python(content), arrays, weights)
        object.__setattr__(model, "stored_identity", stored["identity"])
        return model
    except InputError:
        raise
    except Exception as error:  # Orbax and TensorStore report damage with many kinds of error.
        cause = str(error).partition("\n")[0][:120]
        raise InputError(f"The model {folder} is damaged ({cause}). Copy it again, whole.") from None


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 2 added `reach`, the profile of the scores, and the signatures and traces among the fingerprints."""
    limits = content["referral"]["novelty"] if content["referral"] else {}
    prints = [hashes | {"traces": None} for hashes in content["arrays"]["fingerprints"]]
    return content | {
        "reach": {name: limits.get(name, USUAL_REACH) for name in content["modalities"]},
        "arrays": content["arrays"] | {"profile": None, "fingerprints": prints},
    }


def _take_apart(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    encoder, prototypes, backbone = model.encoder, model.prototypes, model.encoder.backbone
    tree = {
        "params": model.network.params,
        "constants": model.network.constants,
        "backbone": backbone.tuned if backbone else None,
        "centroids": prototypes.centroids,
        "exemplars": {name: batch._asdict() for name, batch in prototypes.exemplars.items()},
        "exemplar_latents": prototypes.latents,
        "exemplar_images": dict(prototypes.images),
        "spans": {name: span._asdict() for name, span in model.spans.items()},
        "profile": model.profile and _as_dicts(model.profile),
        "fingerprints": [
            {name: getattr(one, name) for name in _HASHES} | {"traces": one.traces and one.traces._asdict()}
            for one in model.fingerprints
        ],
    }
    leaves, structure = jax.tree.flatten(tree)
    # Orbax refuses empty arrays, so the tree describes those itself.
    places = [at if np.size(leaf) else f"{leaf.dtype} {list(leaf.shape)}" for at, leaf in enumerate(leaves)]
    manifest = Manifest(
        **{name: getattr(model, name) for name in _SHARED_FIELDS},
        modalities=encoder.modalities,
        triplets=encoder.triplets,
        columns=list(encoder.columns.items()),
        backbone={"source": model.settings.weights, "digest": backbone.digest} if backbone else None,
        module=_describe(model.network.module),
        prototypes=prototypes.cards,
        radius=prototypes.radius,
        fingerprint_columns=[one.columns for one in model.fingerprints],
        arrays=jax.tree.unflatten(structure, places),
    )
    arrays = {str(at): np.asarray(leaf) for at, leaf in enumerate(leaves) if np.size(leaf)}
    return _MANIFEST.dump_python(manifest, mode="json"), arrays


def _put_together(manifest: Manifest, arrays: dict[str, np.ndarray], weights: str | None) -> Model:
    tree = jax.tree.map(lambda place: _array_at(place, arrays), manifest.arrays)
    settings, backbone = manifest.settings, None
    if manifest.backbone:
        source, digest = weights or manifest.backbone["source"], manifest.backbone["digest"]
        backbone = Backbone(source, digest, settings.stage, settings.pooling, settings.precision, tree["backbone"])
    return Model(
        **{name: getattr(manifest, name) for name in _SHARED_FIELDS},
        encoder=Encoder(manifest.modalities, manifest.triplets, settings.window, backbone, dict(manifest.columns)),
        network=Network(_build(manifest.module), tree["params"], tree["constants"]),
        prototypes=Prototypes(
            manifest.prototypes,
            tree["centroids"],
            manifest.radius,
            {name: Input(**batch) for name, batch in tree["exemplars"].items()},
            tree["exemplar_latents"],
            tree["exemplar_images"],
        ),
        spans={name: Span(**span) for name, span in tree["spans"].items()},
        profile=tree["profile"] and _profile(**tree["profile"]),
        fingerprints=tuple(
            _fingerprints(columns, **hashes)
            for columns, hashes in zip(manifest.fingerprint_columns, tree["fingerprints"], strict=True)
        ),
    )


def _array_at(place: int | str, arrays: dict[str, np.ndarray]) -> np.ndarray:
    if isinstance(place, int):
        return arrays[str(place)]
    dtype, shape = place.split(" ", 1)
    return np.empty(json.loads(shape), dtype)


def _as_dicts(record: Any) -> Any:
    return {name: _as_dicts(part) for name, part in record._asdict().items()} if hasattr(record, "_asdict") else record


def _profile(ranges: Any, relations: Any, **rest: np.ndarray) -> ScoreProfile:
    return ScoreProfile(Ranges(**ranges), Relations(**relations), **rest)


def _fingerprints(columns: tuple[str, ...], traces: Any, **hashes: np.ndarray) -> Fingerprints:
    """Format 1 left out the hashes of which there were none."""
    hashes = dict.fromkeys(_HASHES, np.empty(0, np.uint64)) | hashes
    return Fingerprints(columns, **hashes, traces=traces and Traces(**traces))


def _digest(content: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def _describe(module: nn.Module) -> dict[str, Any]:
    described: dict[str, Any] = {"kind": next(name for name, kind in MODULES.items() if type(module) is kind)}
    for field in dataclasses.fields(module):
        if field.name not in ("parent", "name"):
            value = getattr(module, field.name)
            described[field.name] = _describe(value) if isinstance(value, nn.Module) else value
    return described


def _build(described: Any) -> Any:
    if isinstance(described, dict):
        fields = {name: _build(value) for name, value in described.items() if name != "kind"}
        return MODULES[described["kind"]](**fields)
    return tuple(map(_build, described)) if isinstance(described, list) else described
