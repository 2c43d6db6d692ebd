"""The figures of what a model relies on: its inputs' importance, and maps on the template."""

import functools
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from latentjax.alignment.pictures import SIDES, planes_of
from latentjax.alignment.template import CORNER_MM, STEP_MM, peak_of, refined, template
from latentjax.evaluation.intervals import Figure
from latentjax.report.canvas import ACCENT, GUIDE, Plot, short
from latentjax.report.viewer import FAINTEST
from latentjax.runtime.outputs import file_name

MOST_INPUTS = 15


def reliance_plots(importance: Mapping[str, Figure], maps: Mapping[str, np.ndarray], refitted: bool) -> dict[str, Plot]:
    plots, shown = {}, dict(list(importance.items())[:MOST_INPUTS])
    if shown:
        legend = (
            "How much the Brier score of tested subjects rises when an input is another person's, with 95% intervals."
        )
        legend += f" These {len(shown)} rank highest of {len(importance)}." * (len(shown) < len(importance))
        left = 0.3 + 0.065 * min(max(map(len, shown)), 30)
        plots["importance"] = Plot(
            "Importance", legend, functools.partial(_importance, shown), left, height=0.2 * len(shown) + 0.3
        )
    for name, grid in maps.items():
        legend = (
            f"The mean size of each voxel's contribution{', out of fold' * refitted}, from red to yellow, "
            f"on the ICBM 152 template. The planes pass through its peak, at MNI {', '.join(map(str, peak_of(grid)))}. "
            "Even a model no better than chance has a peak."
        )
        plots[f"{file_name(name)}_map"] = Plot(
            f"Where {short(name.upper(), 30)} counts", legend, functools.partial(_map, grid), 0.1, 0.05, 1.65
        )
    return plots


def _importance(figures: Mapping[str, Figure], axes: Axes) -> None:
    low, value, high = np.array([[one["low"], one["value"], one["high"]] for one in figures.values()]).T
    colours = [ACCENT if each > 0 else GUIDE for each in low]
    axes.axvline(0, ls="--", color=GUIDE, lw=1)
    axes.hlines(range(len(figures)), low, high, colours, lw=1.2)
    axes.scatter(value, range(len(figures)), 20, colours, zorder=3)
    axes.set_yticks(range(len(figures)), [short(name, 30) for name in figures], size=8)
    axes.set(ylim=(len(figures) - 0.4, -0.6), xlabel="Rise in Brier score")
    axes.locator_params("x", nbins=5)


def _map(grid: np.ndarray, axes: Axes) -> None:
    heat, place = (
        refined(grid / (grid.max() + 1e-30)) * template().brain,
        (np.array(peak_of(grid)) - CORNER_MM) // STEP_MM,
    )
    layers, left = [], 0
    for axis in (1, 2, 0):
        planes = np.stack([planes_of(each, axis)[place[axis]] for each in (template().t1, heat)])
        spare = max(heat.shape) - planes.shape[1]
        layers.append(np.pad(planes, ((0, 0), (spare // 2, spare - spare // 2), (0, 0))))
        for letter, across in zip(SIDES[axis], (left + 8, left + planes.shape[2] - 8), strict=True):
            axes.text(across, 8, letter, color="white", size=8, ha="center", va="center")
        left += planes.shape[2]
    anatomy, over = np.concatenate(layers, axis=2)
    axes.imshow(anatomy, "gray", interpolation="bilinear")
    axes.imshow(
        over, "autumn", vmin=FAINTEST, vmax=1, alpha=(2.5 * (over - FAINTEST)).clip(0, 0.9), interpolation="bilinear"
    )
    axes.set_axis_off()
