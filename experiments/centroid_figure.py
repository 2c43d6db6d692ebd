"""The cluster centroids in three dimensions, as in Figure 2 of Kollia et al. (2019)."""

import numpy as np
from matplotlib.figure import Figure

from latentjax.diagnosis.model import Model
from latentjax.report.geometry import principal_view
from latentjax.report.rendering import class_colours
from latentjax.runtime.outputs import PathLike, staged


def write_centroid_figure(
    model: Model, path: PathLike, latents: np.ndarray | None = None, labels: np.ndarray | None = None
) -> None:
    """Writes a new PNG. Subjects' `latents`, if given, are drawn faintly in the colours of their `labels`."""
    centroids, colours = model.prototypes.centroids, class_colours(model.classes, model.positive)
    points, centres, shares = principal_view(centroids[:0] if latents is None else latents, centroids, 3)
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.add_subplot(projection="3d", computed_zorder=False)
    tints = "grey" if labels is None else [colours.get(label, "grey") for label in labels]
    axes.scatter(*points.T, c=tints, s=14, alpha=0.5, linewidths=0, depthshade=False)
    floor = np.vstack([points, centres])[:, 2].min()
    markers = {}
    for number, (card, (x, y, z)) in enumerate(zip(model.prototypes.cards, centres, strict=True), start=1):
        axes.plot([x, x], [y, y], [floor, z], c=colours[card.label], linewidth=0.8, linestyle=":")
        (markers[card.label],) = axes.plot(x, y, z, "o", c=colours[card.label], markersize=16, mec="white")
        axes.text(x, y, z, str(number), color="white", weight="bold", ha="center", va="center", zorder=5)
    names = (f"Component {at} ({share:.0%})" for at, share in enumerate(shares, start=1))
    axes.set(**dict(zip(("xlabel", "ylabel", "zlabel"), names, strict=True)))
    axes.set_box_aspect(None, zoom=0.88)
    axes.set_title("Prototypes in the latent space" + " (synthetic data)" * model.synthetic)
    for text in axes.legend(markers.values(), markers, markerscale=0.6, frameon=False).get_texts():
        text.set_parse_math(False)
    with staged(path) as file:
        figure.savefig(file, format="png", dpi=150)
