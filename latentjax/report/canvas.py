"""A figure that stands alone, with its title, key and legend, as SVG and as PNG."""

import io
import textwrap
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, SOFT, ACCENT, GUIDE = "#1c2733", "#566371", "#17456e", "#9aa5b1"
# In inches. Margins are set by hand, as matplotlib's own layout takes as long as the drawing.
WIDTH, PLOT, LINE, TOP, RIGHT = 4.8, 3.1, 0.15, 0.38, 0.22
STYLE = {
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    # Users' text stays text: a dollar sign opens no formula, and the SVG can be searched and edited.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "latentjax",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": SOFT,
    "text.color": INK,
}


class Plot(NamedTuple):
    """`draw` fills the axes. `left` and `below` are the inches that their labels need."""

    title: str
    legend: str
    draw: Callable[[Axes], None]
    left: float = 0.7
    below: float = 0.5
    height: float = PLOT


class Picture(NamedTuple):
    title: str
    legend: str
    svg: bytes
    png: bytes


def picture(plot: Plot, synthetic: bool) -> Picture:
    legend = textwrap.fill("Synthetic data. " * synthetic + plot.legend, 82)
    bottom = plot.below + LINE * (legend.count("\n") + 1) + 0.1
    height, files = TOP + plot.height + bottom, {"svg": io.BytesIO(), "png": io.BytesIO()}
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        # The SVG still shows any script, in the reader's fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((WIDTH, height))
        plot.draw(
            figure.add_axes((plot.left / WIDTH, bottom / height, 1 - (plot.left + RIGHT) / WIDTH, plot.height / height))
        )
        figure.text(0.01, 1 - 0.06 / height, plot.title, size=10.5, weight="bold", va="top")
        figure.text(0.01, 0.06 / height, legend, size=7.5, color=SOFT, va="bottom", linespacing=1.3)
        figure.savefig(files["svg"], format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        figure.savefig(files["png"], format="png", dpi=300, pil_kwargs={"compress_level": 1})
    return Picture(plot.title, plot.legend, *(file.getvalue() for file in files.values()))


def key(axes: Axes, entries: list[tuple[Any, str]], place: Any) -> None:
    """Labels are set afterwards, since matplotlib would hide one that starts with an underscore."""
    if entries:
        handles, columns = [handle for handle, _ in entries], -(-len(entries) // 14)
        legend = axes.legend(
            handles,
            ["x" * len(short(label, 44)) for _, label in entries],
            loc=place,
            fontsize=8 / columns**0.5,
            ncols=columns,
            framealpha=0.85,
            edgecolor="none",
        )
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            text.set_text(short(label, 44))


def short(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "\N{HORIZONTAL ELLIPSIS}"
