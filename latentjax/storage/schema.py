"""What `model.json` holds in each format. These classes are fixed: a change needs a new format and a migration.

`arrays` is the tree of everything numeric. Each leaf is the number of an array in the Orbax checkpoint, or the
type and shape of an empty one.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict

# The novelty of scans that a model of format 1 with no inner loop is taken to have met.
USUAL_REACH = 1.3


class _Fixed(BaseModel):
    model_config = ConfigDict(extra="forbid", from_attributes=True)


class Calibration(_Fixed):
    slope: float
    bias: tuple[float, ...]


class Referral(_Fixed):
    runner_up: float
    distance: float
    novelty: dict[str, float]


class Annotation(_Fixed):
    name: str
    stage: str
    note: str


class Card(_Fixed):
    label: str
    share: float
    purity: float
    subjects: int
    stability: float | None
    profile: dict[str, tuple[float | None, float | None]]
    annotation: Annotation


class Format1(_Fixed):
    """`reading` and `settings` hold flags by name. `module` is a tree of `kind`s, each with its fields."""

    classes: tuple[str, ...]
    positive: str | None
    reading: dict[str, Any]
    settings: dict[str, Any]
    calibration: Calibration
    referral: Referral | None
    history: tuple[dict[str, Any], ...]
    synthetic: bool
    stale: bool
    parent: str | None
    modalities: tuple[str, ...]
    triplets: tuple[str, ...]
    columns: list[tuple[str, tuple[str, ...] | None]]
    backbone: dict[str, str] | None
    module: dict[str, Any]
    prototypes: tuple[Card, ...]
    radius: float
    fingerprint_columns: list[tuple[str, ...]]
    arrays: dict[str, Any]


class Format2(Format1):
    """Its `arrays` also has `profile`, `outputs`, and signatures and traces among the `fingerprints`."""

    reach: dict[str, float]


class Format3(Format2):
    """`aligned` modalities have their voxels among the inputs, and `striatal` ones their ratios too.

    `reach` covers those inputs, and a fusion has any number of `parts`. The columns in `trends` also give their rate
    of change.
    """

    aligned: tuple[str, ...]
    striatal: tuple[str, ...]
    trends: tuple[str, ...]


class AddedCard(Card):
    added: bool


class ClassReferral(_Fixed):
    runner_up: tuple[float, ...]
    distance: float
    novelty: dict[str, float]


class Decision(_Fixed):
    prior: tuple[float, ...]
    offsets: tuple[float, ...]
    balanced: bool


class Adjustment(_Fixed):
    coding: list[tuple[str, tuple[str, ...] | tuple[float, ...]]]
    sites: tuple[str, ...] | None
    removing: bool


class Format4(Format3):
    """Its `arrays` also has `held_out`, `population` and `adjustment`, and a module may be `updated`."""

    prototypes: tuple[AddedCard, ...]
    referral: ClassReferral | None  # type: ignore[assignment]
    decision: Decision
    adjustment: Adjustment | None


class Trait(_Fixed):
    input: str
    kind: str
    effect: float
    group: float | None
    others: float | None
    within_class: bool


class DescribedCard(AddedCard):
    traits: tuple[Trait, ...] | None
    sides: dict[str, str]


class Format5(Format4):
    """Cards say what sets their group apart, and which side of an exemplar's picture is which.

    `reading` has the `kinds` of image that were learnt from.
    """

    prototypes: tuple[DescribedCard, ...]


def newest(number: int, content: dict[str, Any]) -> Format5:
    """The content of a model of format `number`, through every migration since."""
    stored: Any = (Format1, Format2, Format3, Format4, Format5)[number - 1](**content)
    for migrate in (to_format_2, to_format_3, to_format_4, to_format_5)[number - 1 :]:
        stored = migrate(stored)
    return stored


def to_format_5(old: Format4) -> Format5:
    changes: Any = {"prototypes": [DescribedCard(**dict(card), traits=None, sides={}) for card in old.prototypes]}
    changes["reading"] = old.reading | {"kinds": ("any",)}
    return Format5(**dict(old) | changes)


def to_format_4(old: Format3) -> Format4:
    cards = [AddedCard(**dict(card), added=False) for card in old.prototypes]
    counts = [record["subjects"] for record in old.history if "subjects" in record][-1]
    prior, each = tuple(counts[name] / sum(counts.values()) for name in old.classes), len(old.classes)
    changes: Any = {
        "prototypes": cards,
        "settings": old.settings | {"decision": "likeliest"},
        "referral": old.referral and dict(old.referral) | {"runner_up": (old.referral.runner_up,) * each},
        "arrays": old.arrays | dict.fromkeys(("held_out", "population", "adjustment")),
    }
    return Format4(
        **dict(old) | changes, decision=Decision(prior=prior, offsets=(0,) * each, balanced=False), adjustment=None
    )


def to_format_3(old: Format2) -> Format3:
    module, params, constants = _with_parts(old.module, old.arrays["params"], old.arrays["constants"])
    changes: Any = {
        "settings": old.settings | {"align": False, "pool_slices": False, "solver": "gradient", "trends": False},
        "module": module,
        "arrays": old.arrays | {"params": params, "constants": constants},
    }
    return Format3(**dict(old) | changes, aligned=(), striatal=(), trends=())


def _with_parts(module: dict[str, Any], *trees: dict[str, Any]) -> tuple[dict[str, Any], ...]:
    """A module and its variables, where format 2 called a fusion's two parts `scans` and `scores`."""
    module, trees = dict(module), tuple(map(dict, trees))
    if module["kind"] == "fusion":
        for tree in trees:
            tree["parts_0"], tree["parts_1"] = tree.pop("scans"), tree.pop("scores")
        return {"kind": "fusion", "parts": [module["scans"], module["scores"]]}, *trees
    for name in {"student", "own", "teacher", "whole"} & set(module):
        module[name], *inner = _with_parts(module[name], *(tree[name] for tree in trees))
        for tree, own in zip(trees, inner, strict=True):
            tree[name] = own
    return module, *trees


def to_format_2(old: Format1) -> Format2:
    limits = old.referral.novelty if old.referral else {}
    arrays: Any = old.arrays | {"profile": None, "outputs": None, "constants": _renamed(old.arrays["constants"])}
    arrays["fingerprints"] = [hashes | {"traces": None} for hashes in arrays["fingerprints"]]
    changes: Any = {"settings": old.settings | {"backbone": "resnet50"}, "arrays": arrays}
    return Format2(**dict(old) | changes, reach={name: limits.get(name, USUAL_REACH) for name in old.modalities})


def _renamed(constants: Any) -> Any:
    """Format 1 called a bridge's `class_bias` its `lean`."""
    if not isinstance(constants, dict):
        return constants
    names = {"lean": "class_bias"} if "sharpness" in constants else {}
    return {names.get(name, name): _renamed(part) for name, part in constants.items()}
