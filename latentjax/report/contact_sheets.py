"""Pages of every image, pixel for pixel as the backbone receives it, and of every alignment."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tqdm import tqdm

from latentjax.alignment.pictures import outlined_views
from latentjax.config.reading import Reading
from latentjax.data.cohort import IMAGE_SIZE, Cohort
from latentjax.data.scans.files import modality_name

# An alignment has three views, so a row holds three people.
COLUMNS, ROWS = 9, 12
GAP, CAPTION = 4, 32
CELL_WIDTH, CELL_HEIGHT = IMAGE_SIZE + GAP, CAPTION + IMAGE_SIZE + GAP


def write_contact_sheets(cohort: Cohort, reading: Reading, folder: Path) -> list[Path]:
    """Writes `<modality>_<page>.png` and `<modality>_alignment_<page>.png`. Captions hold no header text."""
    folder.mkdir(parents=True, exist_ok=True)
    pages = []
    for position, modality in enumerate(cohort.modalities, 1):
        triplets = modality_name(modality) in map(modality_name, reading.triplets)
        title = "three neighbouring slices make one input" if triplets else "one input each"
        stem, sheets = modality if modality.isidentifier() else f"modality-{position}", {}
        if modality in cohort.aligned:
            title = "one input each, with three neighbouring slices as its colours"
            outline = "worst first, with the template's brain in orange and its white matter in blue"
            sheets[f"{stem}_alignment"] = outline, _alignment_tiles(cohort, modality)
        for name, (text, tiles) in {stem: (title, _tiles(cohort, modality)), **sheets}.items():
            number = 0
            while batch := list(islice(tiles, COLUMNS * ROWS)):
                number += 1
                pages.append(folder / f"{name}_{number:03}.png")
                _page(f"{modality}: {text}" + ". SYNTHETIC DATA" * cohort.synthetic, batch).save(
                    pages[-1], compress_level=1
                )
    return pages


def _tiles(cohort: Cohort, modality: str) -> Iterator[tuple[str, np.ndarray]]:
    for case in tqdm(cohort.cases, desc=f"Contact sheet, {modality}", unit="case", leave=False, disable=None):
        for number, series in enumerate(case.scans.get(modality, ()), 1):
            for position, pixels in enumerate(images := series.load(), 1):
                yield f"{case.name}\nseries {number}, {position}/{len(images)}  {case.label or ''}", pixels


def _alignment_tiles(cohort: Cohort, modality: str) -> Iterator[tuple[str, np.ndarray]]:
    tried = [(case, one.brain, "") for case in cohort.cases for one in case.scans.get(modality, ())]
    tried += [
        (case, one.series.brain, "  FAILED")
        for case in cohort.cases
        for one in case.unaligned
        if one.modality == modality
    ]
    brains = [(case, brain, mark) for case, brain, mark in tried if brain is not None]
    for case, brain, mark in sorted(brains, key=lambda one: (not one[2], one[1]["score"])):
        caption = f"{case.name}\nscore {brain['score']:.2f}, {brain['coverage']:.0%} in view{mark}"
        yield from zip((caption, "", ""), outlined_views(brain["planes"]), strict=True)


def _page(title: str, tiles: list[tuple[str, np.ndarray]]) -> Image.Image:
    rows = -(-len(tiles) // COLUMNS)
    page = Image.new("RGB", (GAP + COLUMNS * CELL_WIDTH, CAPTION + rows * CELL_HEIGHT), "white")
    font = ImageFont.load_default(12)
    ImageDraw.Draw(page).text((GAP, GAP), title, "black", ImageFont.load_default(18))
    for position, (caption, pixels) in enumerate(tiles):
        cell = Image.new("RGB", (IMAGE_SIZE, CAPTION + IMAGE_SIZE), "white")
        ImageDraw.Draw(cell).text((0, 0), caption, "black", font, spacing=2)
        cell.paste(Image.fromarray(np.broadcast_to(pixels, (IMAGE_SIZE, IMAGE_SIZE, 3))), (0, CAPTION))
        row, column = divmod(position, COLUMNS)
        page.paste(cell, (GAP + column * CELL_WIDTH, CAPTION + row * CELL_HEIGHT))
    return page
