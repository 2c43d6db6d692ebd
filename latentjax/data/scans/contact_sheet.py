"""Pages of every slice, pixel for pixel as the network receives it."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tqdm import tqdm

from latentjax.config.reading import Reading
from latentjax.data.cohort import IMAGE_SIZE, Cohort
from latentjax.data.scans.files import modality_name

COLUMNS, ROWS = 10, 10
GAP, CAPTION = 4, 32
CELL_WIDTH, CELL_HEIGHT = IMAGE_SIZE + GAP, CAPTION + IMAGE_SIZE + GAP


def write_contact_sheet(cohort: Cohort, reading: Reading, folder: Path) -> list[Path]:
    """Writes `<modality>_<page>.png` into `folder`. Captions hold no header text."""
    folder.mkdir(parents=True, exist_ok=True)
    pages = []
    for position, modality in enumerate(cohort.modalities, 1):
        triplets = modality_name(modality) in map(modality_name, reading.triplets)
        title = f"{modality}: " + ("three neighbouring slices make one input" if triplets else "one input each")
        title += ". SYNTHETIC DATA" * cohort.synthetic
        stem = modality if modality.isidentifier() else f"modality-{position}"
        tiles, number = _tiles(cohort, modality), 0
        while batch := list(islice(tiles, COLUMNS * ROWS)):
            number += 1
            pages.append(folder / f"{stem}_{number:03}.png")
            _page(title, batch).save(pages[-1], compress_level=1)
    return pages


def _tiles(cohort: Cohort, modality: str) -> Iterator[tuple[str, np.ndarray]]:
    for case in tqdm(cohort.cases, desc=f"Contact sheet, {modality}", unit="case", leave=False, disable=None):
        who = " ".join(filter(None, (case.subject, case.visit)))
        for number, series in enumerate(case.scans.get(modality, ()), 1):
            for position, pixels in enumerate(series.load(), 1):
                yield f"{who}\nseries {number}, {position}/{series.slices}  {case.label or ''}", pixels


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
