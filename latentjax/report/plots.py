"""The figures of an evaluation."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from latentjax.evaluation import curves, wording
from latentjax.evaluation.estimates import Answers
from latentjax.evaluation.intervals import Figure
from latentjax.report.canvas import ACCENT, GUIDE, Plot, key, short
from latentjax.report.rendering import DISEASE

Metrics = Mapping[str, Any]
# The classes that get a curve: the code, name and colour of each.
Curved = Sequence[tuple[int, str, str]]


def evaluation_plots(metrics: Metrics, answers: Answers, colours: Mapping[str, str]) -> dict[str, Plot]:
    """Those that these subjects allow, by the names of their files."""
    classes, positive, sites = metrics["classes"], metrics["positive"], wording.has_sites(metrics)
    shown = [positive] if positive and len(classes) == 2 else classes
    curved = [(classes.index(name), name, colours[name]) for name in shown if metrics["by_class"][name]["auc"]]
    each = "Each class against the rest. " if len(shown) > 1 else f"For {short(shown[0], 40)}. "
    plots = {}
    if curved:
        plots["roc"] = Plot(
            "ROC curve" + " within sites" * sites,
            f"{each}The diagonal is chance. "
            + "The band joins 95% intervals of sensitivity and specificity. " * (len(curved) <= 3)
            + "A dot marks the model's own decisions." * (not sites),
            functools.partial(_roc, metrics, answers, curved),
        )
        plots["precision_recall"] = Plot(
            "Precision-recall curve",
            f"{each}A dashed line is chance, the class's share of these subjects. Where it is rarer, precision falls.",
            functools.partial(_precision_recall, answers, curved),
        )
        plots["decision_curve"] = Plot(
            "Decision curve",
            f"{each}Net benefit is true alarms per subject, less false ones times the odds of the threshold. "
            "The model helps where it lies above acting on everyone (dashed) and on nobody (zero).",
            functools.partial(_decision_curve, answers, curved),
        )
    plots["calibration"] = Plot(
        "Calibration",
        f"Subjects grouped by their probability of {short(positive or 'the predicted class', 40)}, with 95% intervals. "
        "On the diagonal, a probability means what it says.",
        functools.partial(_calibration, metrics["calibration"]["curve"]),
    )
    averaged = (
        metrics["design"].get("repeats", 1) > 1 or metrics["subjects"]["cases"] > metrics["subjects"]["evaluated"]
    )
    room = 0.4 + 0.07 * min(max(map(len, classes)), 20)
    plots["confusion"] = Plot(
        "Confusion",
        "Subjects, and their share of the row." + " Counts are rounded means over repeats and visits." * averaged,
        functools.partial(_confusion, classes, np.array(metrics["confusion"]["network"])),
        left=room,
        below=0.5 if len(classes) == 2 else room * 0.8,
    )
    plots["referral"] = Plot(
        "Accuracy after referral",
        "The line sets aside first those who lie nearest to another diagnosis. "
        "The dot is the model's own referral. Both have 95% intervals.",
        functools.partial(_referral, metrics["referral"]),
    )
    aucs = {"Network": metrics["network"]["auc"]} | {
        wording.baseline_name(name): wording.baseline_figures(name, one).get("auc")
        for name, one in metrics["baselines"].items()
    }
    if len(known := {name: one for name, one in aucs.items() if one}) > 1:
        legend = "With 95% intervals. Compare two methods by their paired difference, and not by whether these overlap."
        plots["baselines"] = Plot(
            "AUC beside simpler methods", legend, functools.partial(_forest, known), 2.1, height=0.26 * len(known) + 0.2
        )
    if (curve := metrics["learning_curve"]) and curve["gain_from_doubling"]:
        legend = (
            f"The same folds, trained on part of their subjects, with 95% intervals. {wording.learning_verdict(curve)}"
        )
        plots["learning_curve"] = Plot("Learning curve", legend, functools.partial(_learning_curve, curve["points"]))
    return plots


def latent_plot(space: Mapping[str, Any], labels: Sequence[str], colours: Mapping[str, str]) -> Plot:
    """`labels` are the prototypes'."""

    def draw(axes: Axes) -> None:
        entries: list[tuple[object, str]] = []
        for name, colour in colours.items():
            own, size = space["labels"] == name, 14 if len(space["labels"]) < 300 else 6
            (x, y), (tested_x, tested_y) = (
                space["points"][own & some].T for some in (~space["tested"], space["tested"])
            )
            axes.scatter(x, y, size, facecolors="none", edgecolors=colour, alpha=0.35)
            entries.append((axes.scatter(tested_x, tested_y, size, colour, linewidths=0), name))
        x, y = space["centres"].T
        axes.scatter(x, y, 190, [colours[label] for label in labels], edgecolors="white", zorder=3)
        for number, place in enumerate(space["centres"], start=1):
            axes.text(
                place[0], place[1], str(number), color="white", weight="bold", size=8, ha="center", va="center_baseline"
            )
        first, second = space["shares"]
        axes.set(
            xticks=[],
            yticks=[],
            xlabel=f"First component ({first:.0%} of the variance)",
            ylabel=f"Second component ({second:.0%})",
        )
        axes.set_aspect("equal", "datalim")
        key(axes, entries, "best")

    legend = "A flat view of how the network sees people. Numbers are prototypes, and dots tested subjects by label."
    trained = " Faint rings were trained on, so they separate better than new people do." * (not space["tested"].all())
    return Plot("The latent space", legend + trained, draw, 0.3, 0.3)


def _shares(axes: Axes, across: str, up: str, floor: float = 0.0) -> None:
    axes.set(xlim=(-0.01, 1.01), ylim=(floor - 0.01, 1.01), xlabel=across, ylabel=up)
    axes.grid(color="#e9edf1")
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))


def _whiskers(
    axes: Axes, places: Sequence[float], figures: Sequence[Figure], colour: str = ACCENT, line: str = ""
) -> None:
    axes.vlines(places, [one["low"] for one in figures], [one["high"] for one in figures], colour, lw=1.2)
    axes.plot(places, [one["value"] for one in figures], f"o{line}", color=colour, ms=5, clip_on=False)


def _roc(metrics: Metrics, answers: Answers, curved: Curved, axes: Axes) -> None:
    _shares(axes, "False alarms (1 \N{MINUS SIGN} specificity)", "Sensitivity")
    axes.plot([0, 1], [0, 1], "--", color=GUIDE, lw=1)
    entries: list[tuple[object, str]] = []
    for code, name, colour in curved:
        curve, own = curves.roc_curve(answers, code), metrics["by_class"][name]
        entries.append((axes.plot(*curve.T, color=colour)[0], f"{short(name, 18)}: AUC {wording.show(own['auc'])}"))
        if len(curved) <= 3:
            axes.fill_between(curve[:, 0], *curves.roc_band(answers, code, curve).T, color=colour, alpha=0.13, lw=0)
        if not wording.has_sites(metrics):
            axes.plot(
                1 - own["specificity"]["value"], own["sensitivity"]["value"], "o", color=colour, mec="white", ms=8
            )
    key(axes, entries, "lower right")


def _precision_recall(answers: Answers, curved: Curved, axes: Axes) -> None:
    _shares(axes, "Sensitivity (recall)", "Positive predictive value (precision)")
    entries: list[tuple[object, str]] = []
    for code, name, colour in curved:
        curve = curves.precision_recall(answers, code)
        entries.append(
            (axes.plot(*curve.T, color=colour)[0], f"{short(name, 18)}: average precision {curve[:, 1].mean():.2f}")
        )
        axes.axhline(
            np.average(answers.truth == code, weights=answers.weights), ls="--", color=colour, lw=0.8, alpha=0.6
        )
    key(axes, entries, "best")


def _decision_curve(answers: Answers, curved: Curved, axes: Axes) -> None:
    entries: list[tuple[object, str]] = []
    top = 0.0
    for code, name, colour in curved:
        model, everyone = curves.net_benefit(answers, code).T
        entries.append((axes.plot(curves.THRESHOLDS, model, color=colour)[0], name))
        dashed, top = axes.plot(curves.THRESHOLDS, everyone, "--", color=colour, lw=0.8)[0], max(top, model.max(), 0.01)
    entries += [(dashed, "Act on everyone"), (axes.axhline(0, color=GUIDE, lw=1), "Act on nobody")]
    axes.set(xlim=(0, 1), ylim=(-0.15 * top, 1.1 * top), xlabel="Threshold probability", ylabel="Net benefit")
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    key(axes, entries, "best")


def _calibration(curve: Sequence[Mapping[str, Any]], axes: Axes) -> None:
    _shares(axes, "Probability that the model gave", "Share in whom it was true")
    axes.plot([0, 1], [0, 1], "--", color=GUIDE, lw=1)
    _whiskers(axes, [group["predicted"] for group in curve], [group["observed"] for group in curve])


def _confusion(classes: Sequence[str], counts: np.ndarray, axes: Axes) -> None:
    shares, names = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), [short(name, 20) for name in classes]
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", lw=1 if len(classes) <= 12 else 0)
    size, middles = min(10, 52 / len(classes)), np.arange(len(classes)) + 0.5
    for (row, column), count in np.ndenumerate(counts) if len(classes) <= 12 else ():
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(
            column + 0.5,
            row + 0.5,
            f"{count}\n{shares[row, column]:.0%}",
            ha="center",
            va="center",
            size=size,
            color=colour,
        )
    slanted: dict[str, Any] = {} if len(classes) == 2 else {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(middles, names, size=min(8, 2 * size), **slanted)
    axes.set_yticks(middles, names, size=min(8, 2 * size))
    axes.set(xlabel="Predicted", ylabel="True label", ylim=(len(classes), 0), frame_on=False)
    axes.tick_params(length=0)


def _referral(referral: Metrics, axes: Axes) -> None:
    shares, figures = ([point[name] for point in referral["curve"]] for name in ("referred", "accuracy"))
    rest = [referral["accuracy_of_rest"]] if referral["accuracy_of_rest"] else []
    _shares(axes, "Share referred", "Accuracy of the rest", 0.5 * all(one["low"] >= 0.5 for one in figures + rest))
    axes.fill_between(
        shares, [one["low"] for one in figures], [one["high"] for one in figures], color=ACCENT, alpha=0.12, lw=0
    )
    axes.plot(shares, [one["value"] for one in figures], color=ACCENT)
    _whiskers(axes, [referral["referred"]["value"]] * len(rest), rest, DISEASE)


def _forest(aucs: Mapping[str, Figure], axes: Axes) -> None:
    low, value, high = np.array([[one["low"], one["value"], one["high"]] for one in aucs.values()]).T
    axes.axvline(0.5, ls="--", color=GUIDE, lw=1)
    axes.hlines(range(len(aucs)), low, high, ACCENT, lw=1.2)
    axes.scatter(value, range(len(aucs)), 24, [DISEASE] + [ACCENT] * (len(aucs) - 1), zorder=3, clip_on=False)
    axes.set_yticks(range(len(aucs)), [short(name, 32) for name in aucs], size=8)
    axes.set(xlim=(min(low.min(), 0.5) - 0.03, 1), ylim=(len(aucs) - 0.4, -0.6), xlabel="AUC")


def _learning_curve(points: Sequence[Mapping[str, Any]], axes: Axes) -> None:
    _whiskers(axes, [one["subjects"] for one in points], [one["auc"] for one in points], line="-")
    axes.set(xlim=(0, 1.08 * points[-1]["subjects"]), xlabel="Subjects trained on", ylabel="AUC")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
