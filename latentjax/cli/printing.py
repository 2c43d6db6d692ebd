"""What several commands print."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from latentjax.diagnosis.model import Model

SYNTHETIC_NOTICE = "SYNTHETIC DATA: these figures say nothing about clinical accuracy."


def print_prototypes(model: "Model", folder: str) -> None:
    if model.synthetic:
        print(SYNTHETIC_NOTICE)
    width = max(5, *map(len, model.classes))
    print(f"prototype  {'label':<{width}}  share  purity  subjects  annotation")
    for number, card in enumerate(model.prototypes.cards, start=1):
        figures = f"{card.share:5.0%}  {card.purity:6.0%}  {card.subjects:8}"
        print(f"{number:9}  {card.label:<{width}}  {figures}  {card.annotation}".rstrip())
    print(f"Wrote {folder}. Open prototypes.html there to see and annotate the prototypes.")
