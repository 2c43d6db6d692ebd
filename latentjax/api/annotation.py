"""`annotate`."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from latentjax.api.inputs import open_model
from latentjax.api.training import save_model
from latentjax.config.options import split_list
from latentjax.diagnosis.history import AnnotationRecord
from latentjax.diagnosis.model import Model
from latentjax.diagnosis.prototypes import Annotation, Prototypes
from latentjax.errors import InputError
from latentjax.runtime.outputs import PathLike, as_path, check_free
from latentjax.storage.folders import identity

MOST_BYTES = 5_000_000

log = logging.getLogger(__name__)


class Entry(BaseModel):
    """What was typed on one card. An empty field says nothing, and null erases."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True)
    name: str | None = ""
    stage: str | None = ""
    note: str | None = ""


class AnnotationFile(BaseModel):
    """What a page saves: the identity of its prototypes, and an annotation for each by its number."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)
    prototypes: str
    annotations: dict[int, Entry]


def annotate(model: Model | PathLike, annotations: PathLike | Sequence[PathLike], out: PathLike | None = None) -> Model:
    """A copy of `model` with the notes in the file `annotations`, stored in the new folder `out`.

    What a file leaves blank keeps its text, as the page may be older than the model. Where several files change
    one field, it gets all their texts. Each text that is replaced or merged is logged.
    """
    check_free(out)
    if isinstance(annotations, str) and not os.path.isfile(annotations):
        annotations = split_list(annotations)
    paths = annotations if isinstance(annotations, list | tuple) and annotations else [annotations]
    files = {path: _read(path) for path in map(as_path, paths)}
    model = open_model(model)
    prototypes = model.prototypes
    for path, saved in files.items():
        _check_fits(path, saved, prototypes)
    cards = []
    for number, card in enumerate(prototypes.cards, start=1):
        entries = [saved.annotations[number] for saved in files.values() if number in saved.annotations]
        texts = {
            field: _revised(number, field, text, [getattr(entry, field) for entry in entries])
            for field, text in dataclasses.asdict(card.annotation).items()
        }
        cards.append(dataclasses.replace(card, annotation=Annotation(**texts)))
    annotated = dataclasses.replace(
        model,
        prototypes=dataclasses.replace(prototypes, cards=tuple(cards)),
        history=(*model.history, AnnotationRecord(step="annotate")),
        parent=identity(model),
    )
    if out is not None:
        save_model(annotated, out)
    return annotated


def _check_fits(path: Path, saved: AnnotationFile, prototypes: Prototypes) -> None:
    if saved.prototypes not in prototypes.identities:
        raise InputError(
            f"{path} was made for other prototypes ({saved.prototypes}; this model's are "
            f"{prototypes.identity}). Give the model it was made for, or annotate this one's prototypes.html."
        )
    count = prototypes.identities.index(saved.prototypes) + 1
    if strays := [number for number in saved.annotations if not 1 <= number <= count]:
        raise InputError(
            f"{path} annotates prototype {strays[0]}, but those it was made for are 1 to {count}. Correct the number."
        )


def _revised(number: int, field: str, old: str, given: list[str | None]) -> str:
    """A file that only repeats the model's text says nothing, so it does not undo another's change."""
    changes = list(dict.fromkeys(text for text in given if text not in ("", old)))
    texts, between = [text for text in changes if text], "\n" if field == "note" else " / "
    new = texts[0] if texts else "" if changes else old
    if len(texts) > 1:
        new = between.join(dict.fromkeys(part for text in texts for part in text.split(between) if part))
        log.warning("Prototype %d, %s: the files differ, and it now holds all their texts: %r", number, field, new)
    if old and new != old:
        log.warning("Prototype %d, %s: %r is %s.", number, field, old, f"replaced by {new!r}" if new else "erased")
    return new


def _read(path: Path) -> AnnotationFile:
    remedy = "Give the file that the Save annotations button wrote."
    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is not a file of under {MOST_BYTES // 10**6} MB. {remedy}")
    try:
        return AnnotationFile.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. {remedy}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"{part}: " for part in fault["loc"])
        raise InputError(f"{path} is not an annotation file ({place}{fault['msg']}). {remedy}") from None
