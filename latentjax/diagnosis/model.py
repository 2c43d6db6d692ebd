"""The fitted model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from latentjax.checks.fingerprints import Fingerprints
from latentjax.checks.score_profile import ScoreProfile
from latentjax.data.examples import Encoder
from latentjax.diagnosis.calibration import Calibration
from latentjax.diagnosis.prototypes import Prototypes
from latentjax.diagnosis.referral import Referral, Span
from latentjax.models.network import Network
from latentjax.reading import Reading
from latentjax.settings import Settings


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Everything needed to go from files to a diagnosis.

    Attributes:
        positive: The class that counts as disease, where there are two.
        spans: Where each input lay in training.
        referral: None if there was no inner loop to set it, in which case the slope of `calibration` is 1.
        reach: For each modality, the greatest novelty among the scans that it was trained on.
        profile: Of the training scores. None without scores, and for a model of format 1.
        stale: True if the network has changed since `calibration` and `referral` were fitted.
        fingerprints: Of the training data of this model and its ancestors.
        history: A record, fit for JSON and free of identifiers, of each step that made the model.
        parent: The identity of the model that this one was made from.
        stored_identity: That of the folder it was read from. Any changed copy is without it.
    """

    classes: tuple[str, ...]
    positive: str | None
    reading: Reading
    settings: Settings
    encoder: Encoder
    network: Network
    prototypes: Prototypes
    calibration: Calibration
    spans: Mapping[str, Span]
    referral: Referral | None
    reach: Mapping[str, float]
    profile: ScoreProfile | None
    fingerprints: tuple[Fingerprints, ...]
    history: tuple[dict[str, Any], ...]
    synthetic: bool = False
    stale: bool = False
    parent: str | None = None
    stored_identity: str | None = field(default=None, init=False)

    def __repr__(self) -> str:
        inputs = [*self.encoder.modalities] + [f"{len(self.encoder.columns)} scores"] * bool(self.encoder.columns)
        return (
            f"<Model of {' / '.join(self.classes)} from {', '.join(inputs)}, "
            f"with {len(self.prototypes.cards)} prototypes>"
        )
