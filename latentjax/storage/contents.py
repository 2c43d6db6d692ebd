"""Between a `Model` and the newest format's schema with its arrays."""

import copy
import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from latentjax.checks.fingerprints import Fingerprints
from latentjax.checks.score_profile import Relations, ScoreProfile
from latentjax.checks.traces import Traces
from latentjax.checks.units import Ranges
from latentjax.config.reading import Reading
from latentjax.config.training import Settings
from latentjax.diagnosis.decision import Decision
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Annotation, Prototype, Prototypes, Trait
from latentjax.diagnosis.referral import HeldOut, Referral
from latentjax.errors import InputError
from latentjax.features.adjustment import Adjustment
from latentjax.features.backbones import OWN, Backbone, Pretrained, pretrained
from latentjax.features.combat import Effects
from latentjax.features.population import Population, Summary
from latentjax.inputs.kind import TrainingRange
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.autoencoders import Ensemble
from latentjax.models.batches import SCORES, Input
from latentjax.models.bridge import Bridged, Narrowed, WithTeacher
from latentjax.models.flat import Flat
from latentjax.models.fusion import Fusion
from latentjax.models.linear_head import LinearHead
from latentjax.models.network import Network
from latentjax.models.scan_head import ScanHead
from latentjax.models.updated import Updated
from latentjax.storage.schema import Format5
from latentjax.training.inference import run_on_batch
from latentjax.transforms.calibration import Calibration

# By the `kind` that is stored. Any other module is the user's own, of which only the class's name is stored.
MODULES: dict[str, type[nn.Module]] = {
    "scan_head": ScanHead,
    "ensemble": Ensemble,
    "linear_head": LinearHead,
    "fusion": Fusion,
    "bridged": Bridged,
    "heir": WithTeacher,
    "narrowed": Narrowed,
    "flat": Flat,
    "updated": Updated,
}
_AS_THEY_ARE = ("classes", "positive", "history", "synthetic", "stale", "parent")
_HASHES = ("slices", "rows", "named_rows", "names", "signatures", "signature_owners")


def take_apart(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The content of `model.json`, and the arrays by their numbers."""
    preprocessor, prototypes, backbone = model.preprocessor, model.prototypes, model.preprocessor.backbone
    adjustment = preprocessor.adjustment
    own: list[nn.Module] = []
    module, profile = (
        _describe(model.network.module, own),
        SCORES in model.ranges and model.ranges[SCORES].profile,
    )
    tree = {
        "params": model.network.params,
        "constants": model.network.constants,
        # No code is stored, so these show whether the module given on loading computes the same.
        "outputs": np.hstack(run_on_batch(model.network, prototypes.exemplars)) if own else None,
        "backbone": backbone.tuned if isinstance(backbone, Pretrained) else None,
        "centroids": prototypes.centroids,
        "exemplars": {name: batch._asdict() for name, batch in prototypes.exemplars.items()},
        "exemplar_latents": prototypes.latents,
        "exemplar_images": dict(prototypes.images),
        "spans": {name: {"centre": known.centre, "width": known.width} for name, known in model.ranges.items()},
        "profile": _as_dicts(profile or None),
        "adjustment": adjustment and _as_dicts({"means": adjustment.means, "effects": adjustment.effects}),
        "held_out": _as_dicts(model.held_out),
        "population": _as_dicts(model.population),
        "fingerprints": [
            {name: getattr(one, name) for name in _HASHES} | {"traces": _as_dicts(one.traces)}
            for one in model.fingerprints
        ],
    }
    leaves, structure = jax.tree.flatten(tree)
    # Orbax refuses empty arrays, so the tree describes those itself.
    places = [at if np.size(leaf) else f"{leaf.dtype} {list(leaf.shape)}" for at, leaf in enumerate(leaves)]
    stored = Format5.model_validate(
        {name: getattr(model, name) for name in (*_AS_THEY_ARE, "calibration", "decision", "referral")}
        | {name: dataclasses.asdict(getattr(model, name)) for name in ("reading", "settings")}
        | {
            "reach": {name: known.reach for name, known in model.ranges.items() if name != SCORES},
            "modalities": preprocessor.modalities,
            "triplets": preprocessor.triplets,
            "aligned": preprocessor.aligned,
            "striatal": preprocessor.striatal,
            "trends": preprocessor.trends,
            "adjustment": adjustment
            and {"coding": list(adjustment.coding.items()), "sites": adjustment.sites, "removing": adjustment.removing},
            "columns": list(preprocessor.columns.items()),
            "backbone": backbone
            and {"digest": backbone.digest if isinstance(backbone, Pretrained) else backbone.identity},
            "module": module,
            "prototypes": prototypes.cards,
            "radius": prototypes.radius,
            "fingerprint_columns": [one.columns for one in model.fingerprints],
            "arrays": jax.tree.unflatten(structure, places),
        }
    )
    return stored.model_dump(mode="json"), {
        str(at): np.asarray(leaf) for at, leaf in enumerate(leaves) if np.size(leaf)
    }


def put_together(
    stored: Format5,
    arrays: dict[str, np.ndarray],
    weights: str | None,
    own: Sequence[nn.Module],
    given: Backbone | None,
) -> Model:
    """`weights`, the `own` modules and the `given` backbone are what a folder does not hold."""
    tree = jax.tree.map(lambda place: _array_at(place, arrays), stored.arrays)
    settings, backbone = Settings(**stored.settings), given if stored.backbone else None
    if stored.backbone and settings.backbone != OWN:
        options = dataclasses.replace(settings, weights=weights or settings.weights)
        backbone = pretrained(options, stored.backbone["digest"], tree["backbone"])
    elif stored.backbone and getattr(given, "identity", None) != stored.backbone["digest"]:
        raise InputError(
            f"The model was trained on a user's own backbone, with the identity {stored.backbone['digest']!r}. "
            "Open it in Python, with load_model(folder, backbone=...)."
        )
    network = Network(_build(stored.module, own), tree["params"], tree["constants"])
    exemplars = {name: Input(**batch) for name, batch in tree["exemplars"].items()}
    if tree["outputs"] is not None:
        _check_module(network, exemplars, tree["outputs"])
    cards = tuple(
        Prototype(
            **one.model_dump(exclude={"annotation", "traits"}),
            annotation=Annotation(**dict(one.annotation)),
            traits=None if one.traits is None else tuple(Trait(**dict(trait)) for trait in one.traits),
        )
        for one in stored.prototypes
    )
    profile = tree["profile"] and _profile(**tree["profile"])
    return Model(
        **{name: getattr(stored, name) for name in _AS_THEY_ARE},
        reading=Reading(**stored.reading),
        settings=settings,
        calibration=Calibration(**dict(stored.calibration)),
        decision=Decision(**dict(stored.decision)),
        referral=Referral(**dict(stored.referral)) if stored.referral else None,
        preprocessor=Preprocessor(
            stored.modalities,
            stored.triplets,
            settings.window,
            backbone,
            dict(stored.columns),
            settings.pool_slices,
            stored.aligned,
            stored.striatal,
            stored.trends,
            _adjustment(**dict(stored.adjustment), **tree["adjustment"]) if stored.adjustment else None,
        ),
        network=network,
        prototypes=Prototypes(
            cards, tree["centroids"], stored.radius, exemplars, tree["exemplar_latents"], tree["exemplar_images"]
        ),
        ranges={
            name: TrainingRange(**span, reach=stored.reach.get(name), profile=profile if name == SCORES else None)
            for name, span in tree["spans"].items()
        },
        held_out=tree["held_out"] and HeldOut(**tree["held_out"]),
        population=tree["population"] and _population(**tree["population"]),
        fingerprints=tuple(
            _fingerprints(columns, **hashes)
            for columns, hashes in zip(stored.fingerprint_columns, tree["fingerprints"], strict=True)
        ),
    )


def _check_module(network: Network, exemplars: dict[str, Input], expected: np.ndarray) -> None:
    try:
        outputs = np.hstack(run_on_batch(network, exemplars))
        # Wide enough for bfloat16 on other hardware. Another activation or size differs by far more.
        np.testing.assert_allclose(outputs, expected, atol=0.01 * np.abs(expected).max())
    except Exception as error:  # A module that does not fit its weights can fail in any way.
        raise InputError(
            f"With this module the model does not give the outputs that it stored ({type(error).__name__}). "
            "Give the module that it was trained with, with the same fields."
        ) from error


def _array_at(place: int | str, arrays: dict[str, np.ndarray]) -> np.ndarray:
    if isinstance(place, int):
        return arrays[str(place)]
    dtype, shape = place.split(" ", 1)
    return np.empty(json.loads(shape), dtype)


def _as_dicts(record: Any) -> Any:
    record = record._asdict() if hasattr(record, "_asdict") else record
    return {name: _as_dicts(part) for name, part in record.items()} if isinstance(record, dict) else record


def _adjustment(coding: list, effects: dict[str, Any], **rest: Any) -> Adjustment:
    return Adjustment(dict(coding), effects={name: Effects(**parts) for name, parts in effects.items()}, **rest)


def _population(subjects: np.ndarray, inputs: dict[str, Any]) -> Population:
    return Population(subjects, {name: Summary(**parts) for name, parts in inputs.items()})


def _profile(ranges: Any, relations: Any, **rest: Any) -> ScoreProfile:
    return ScoreProfile(Ranges(**ranges), Relations(**relations), **rest)


def _fingerprints(columns: tuple[str, ...], traces: Any, **hashes: np.ndarray) -> Fingerprints:
    """Format 1 left out the hashes of which there were none."""
    hashes = dict.fromkeys(_HASHES, np.empty(0, np.uint64)) | hashes
    return Fingerprints(columns, **hashes, traces=traces and Traces(**traces))


def _describe(value: Any, own: list[nn.Module]) -> Any:
    """A module as JSON. Each distinct one of the user's own is added to `own`, and described by its place there."""
    if not isinstance(value, nn.Module):
        return [_describe(part, own) for part in value] if isinstance(value, tuple) else value
    if type(value) not in MODULES.values():
        own += [value] * (value not in own)
        return {"kind": OWN, "number": own.index(value), "name": type(value).__name__}
    names = [field.name for field in dataclasses.fields(value) if field.name not in ("parent", "name")]
    kind = next(name for name, kind in MODULES.items() if type(value) is kind)
    return {"kind": kind} | {name: _describe(getattr(value, name), own) for name in names}


def _build(described: Any, own: Sequence[nn.Module]) -> Any:
    if not isinstance(described, dict):
        return tuple(_build(part, own) for part in described) if isinstance(described, list) else described
    if described["kind"] != OWN:
        return MODULES[described["kind"]](
            **{key: _build(part, own) for key, part in described.items() if key != "kind"}
        )
    if described["number"] >= len(own):
        raise InputError(
            f"The model's network is a user's own module, {described['name']}, and no code is stored. Open it in "
            "Python, with load_model(folder, module=...). If its teacher had another, give a list: its own first."
        )
    # Each use gets a copy, or Flax would share one set of weights between them.
    return copy.deepcopy(own[described["number"]])
