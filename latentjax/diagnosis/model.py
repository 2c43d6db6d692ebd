"""The fitted model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from latentjax.data.examples import Encoder
from latentjax.diagnosis.calibration import Calibration
from latentjax.diagnosis.fingerprints import Fingerprints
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
        stale: True if the network has changed since `calibration` and `referral` were fitted.
        fingerprints: Of the training data of this model and its ancestors.
        history: A record, fit for JSON and free of identifiers, of each step that made the model.
        parent: The identity of the model that this one was made from.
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
    fingerprints: tuple[Fingerprints, ...]
    history: tuple[dict[str, Any], ...]
    synthetic: bool = False
    stale: bool = False
    parent: str | None = None

    def __repr__(self) -> str:
        inputs = [*self.encoder.modalities] + [f"{len(self.encoder.columns)} scores"] * bool(self.encoder.columns)
        return (
            f"<Model of {' / '.join(self.classes)} from {', '.join(inputs)}, "
            f"with {len(self.prototypes.cards)} prototypes>"
        )
