"""The fitted model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from latentjax.checks.fingerprints import Fingerprints
from latentjax.config.reading import Reading
from latentjax.config.training import Settings
from latentjax.diagnosis.decision import Decision
from latentjax.diagnosis.history import Record, Standing, standings
from latentjax.diagnosis.prototypes import Prototypes
from latentjax.diagnosis.referral import HeldOut, Referral
from latentjax.features.population import Population
from latentjax.inputs.kind import TrainingRange
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.models.network import Network
from latentjax.transforms.calibration import Calibration

IN_DOUBT = "[may no longer hold, since an update]"


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Everything needed to go from files to a diagnosis.

    Attributes:
        positive: The class that counts as disease, where there are two.
        ranges: Where each input lay in training.
        referral: None if there was no inner loop to set it, in which case the slope of `calibration` is 1.
        stale: True if `calibration` and `referral` could not be fitted to this network on enough real subjects.
        fingerprints: Of the training data of this model and its ancestors.
        history: A record, fit for JSON and free of identifiers, of each step that made the model.
        held_out: The answers that set `referral`, and `population` a summary of the subjects. None before format 4.
        parent: The identity of the model that this one was made from.
        stored_identity: That of the folder it was read from. Any changed copy is without it.
    """

    classes: tuple[str, ...]
    positive: str | None
    reading: Reading
    settings: Settings
    preprocessor: Preprocessor
    network: Network
    prototypes: Prototypes
    calibration: Calibration
    decision: Decision
    ranges: Mapping[str, TrainingRange]
    referral: Referral | None
    fingerprints: tuple[Fingerprints, ...]
    history: tuple[Record, ...]
    synthetic: bool = False
    stale: bool = False
    held_out: HeldOut | None = None
    population: Population | None = None
    parent: str | None = None
    stored_identity: str | None = field(default=None, init=False)

    @property
    def positive_code(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    @property
    def threshold(self) -> float | None:
        """Of two classes, the probability from which the positive one is named."""
        code = self.positive_code
        return self.decision.threshold(code) if code is not None and len(self.classes) == 2 else None

    @property
    def prototype_codes(self) -> np.ndarray:
        """Each prototype's class, as a position in `classes`."""
        return np.array([self.classes.index(card.label) for card in self.prototypes.cards])

    @property
    def standings(self) -> list[Standing]:
        """Whether each card has held through the model's updates."""
        return standings(self.history, len(self.prototypes.cards))

    @property
    def captions(self) -> list[str]:
        """What a prediction says of each prototype."""
        return [
            f"{IN_DOUBT} {note}"
            if (note := str(card.annotation)) and standing.fault
            else note or "not yet annotated" * card.added
            for card, standing in zip(self.prototypes.cards, self.standings, strict=True)
        ]

    def __repr__(self) -> str:
        inputs = [*self.preprocessor.modalities] + [f"{len(self.preprocessor.columns)} scores"] * bool(
            self.preprocessor.columns
        )
        return (
            f"<Model of {' / '.join(self.classes)} from {', '.join(inputs)}, "
            f"with {len(self.prototypes.cards)} prototypes>"
        )
