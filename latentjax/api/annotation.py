"""`annotate`."""

import dataclasses
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from latentjax.api.inputs import open_model
from latentjax.api.training import save_model
from latentjax.diagnosis.history import AnnotationRecord
from latentjax.diagnosis.model import Model
from latentjax.errors import InputError
from latentjax.runtime.outputs import PathLike, as_path, check_free
from latentjax.storage.folders import identity

MOST_BYTES = 5_000_000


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


def annotate(model: Model | PathLike, annotations: PathLike, out: PathLike | None = None) -> Model:
    """A copy of `model` with the notes in the file `annotations`, stored in the new folder `out`.

    What the file leaves blank keeps its text, as the page may be older than the model.
    """
    check_free(out)
    saved = _read(as_path(annotations))
    model = open_model(model)
    prototypes = model.prototypes
    if not (count := prototypes.count_under(saved.prototypes)):
        raise InputError(
            f"{annotations} was made for other prototypes ({saved.prototypes}; this model's are "
            f"{prototypes.identity}). Give the model it was made for, or annotate this one's prototypes.html."
        )
    cards = dict(enumerate(prototypes.cards, start=1))
    for number, entry in saved.annotations.items():
        if not 1 <= number <= count:
            raise InputError(
                f"{annotations} annotates prototype {number}, but those it was made for are 1 to {count}. "
                "Correct the number."
            )
        typed = {field: text or "" for field, text in entry.model_dump().items() if text != ""}
        annotation = dataclasses.replace(cards[number].annotation, **typed)
        cards[number] = dataclasses.replace(cards[number], annotation=annotation)
    annotated = dataclasses.replace(
        model,
        prototypes=dataclasses.replace(prototypes, cards=tuple(cards.values())),
        history=(*model.history, AnnotationRecord(step="annotate")),
        parent=identity(model),
    )
    if out is not None:
        save_model(annotated, out)
    return annotated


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
