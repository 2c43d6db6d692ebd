"""Pages from templates. Each is one file, in which every value is escaped and nothing is fetched."""

import base64
import colorsys
import functools
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import markupsafe

from latentjax.evaluation.wording import number

# Mostly from Okabe and Ito's palette, which people with any common colour blindness can tell apart.
DISEASE = "#c8500a"
PALETTE = ("#0072b2", "#00875f", "#b0568a", "#b07a00", "#555555", "#5b2c91")


def render(template: str, path: Path, **values: Any) -> None:
    path.write_text(_environment().get_template(template).render(values), encoding="utf-8")


def class_colours(classes: tuple[str, ...], positive: str | None) -> dict[str, str]:
    others = [name for name in classes if name != positive]
    hues = (colorsys.hls_to_rgb(at * 0.381966 % 1, 0.38, 0.6) for at in range(len(others)))
    spare = ["#" + bytes(round(255 * part) for part in rgb).hex() for rgb in hues]
    colours = dict(zip(others, [*PALETTE, *spare], strict=False))
    return {name: colours.get(name, DISEASE) for name in classes}


def _plain(value: float, digits: int = 4) -> str:
    return f"{value:.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("latentjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "as": lambda value, form: number(value, form).replace("-", "\N{MINUS SIGN}"),
        "embedded": lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}",
        "plain": _plain,
        "shown": lambda value: value if isinstance(value, str) else _plain(value) if value == value else "missing",
        # A browser breaks a line at a space or a hyphen, but not at an underscore.
        "breakable": lambda text: markupsafe.escape(text).replace("_", markupsafe.Markup("_<wbr>")),
        "keyed": lambda name, row: row[f"p_{name}"],
    }
    environment.globals |= {"zip": zip, "version": version}
    return environment
