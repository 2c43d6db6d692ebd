"""An evaluation in words, the same in the terminal and in the report."""

import re
from collections.abc import Mapping
from typing import Any

from latentjax.errors import name_some
from latentjax.evaluation.intervals import Figure

# A class is rarely found below this sensitivity, and a model decides for few if it refers this share.
RARELY, MOSTLY = 0.25, 0.8
METHODS = {
    "network": "Network",
    "prototype": "Nearest prototype",
    "vote": "Vote of the ensemble",
    "single": "Best single member",
}
BASELINES = {
    "majority": "Majority class",
    "logistic_regression": "Logistic regression",
    "tuned_logistic_regression": "Logistic regression, tuned",
    "random_forest": "Random forest",
    "age_and_sex": "Age and sex alone",
    "site": "Site alone, pooled",
    "acquisition": "Acquisition details alone",
    "outside_brain": "Outside the brain alone",
    "aligned_voxels": "Linear model on aligned voxels",
    "binding_ratio": "Striatal binding ratio",
    "only_scores": "Scores alone",
}
METRICS = {
    "auc": "AUC",
    "pooled_auc": "AUC, sites pooled",
    "positive_auc": "AUC of {positive} against the rest",
    "balanced_accuracy_within_sites": "Balanced accuracy within sites",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "ppv_at_prevalence": "Positive predictive value at {prevalence} prevalence",
    "npv_at_prevalence": "Negative predictive value at {prevalence} prevalence",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "calibration_bias": "Predicted minus observed share",
    "overconfidence": "Confidence minus accuracy",
}
TARGETS = {
    True: "how well the models fitted in these folds do, on average, on new subjects from the same "
    "population and sites. It allows for the refitting",
    False: "how well this model does on new subjects from the population that these were drawn from",
}
BASELINES_NOTES = {
    True: "Each was fitted on the network's folds. Logistic regression and the forest see the network's "
    "features, averaged over each subject's images or rows. Age and sex, the site, acquisition details, "
    "each input alone and the binding ratio each feed a logistic regression, where the data has them. For aligned "
    "volumes, the voxels feed a tuned one, and the skull and scalp the network's own learner for voxels.",
    False: "Only baselines that need no training apply here: the majority class, also at each site, this "
    "model given one input alone, and the binding ratio of DaT volumes. cross_validate adds logistic regression, "
    "a random forest, age and sex, and acquisition details.",
}
DESIGNS = {
    "cross_validation": "{folds}-fold cross-validation by subject",
    "leave_one_site_out": "leave-one-site-out validation over {folds} sites",
    "fixed_model": "test of a fixed model on new subjects",
}


def baseline_name(name: str) -> str:
    return BASELINES.get(name) or f"{name.removeprefix('only_').upper()} alone"


def metric_names(metrics: Mapping[str, Any]) -> dict[str, str]:
    """Those that this evaluation has, in the order in which they are shown."""
    prevalence = f"{100 * (metrics['prevalence'] or 0):g}%"
    texts = METRICS | ({"auc": "AUC within sites"} if has_sites(metrics) else {})
    return {
        name: text.format(positive=metrics["positive"], prevalence=prevalence)
        for name, text in texts.items()
        if name in metrics["network"]
    }


def has_sites(metrics: Mapping[str, Any]) -> bool:
    return "pooled_auc" in metrics["network"]


def headline(metrics: Mapping[str, Any]) -> tuple[str, ...]:
    """The figures that lead a summary. With sites, the pooled ones could be earned by telling sites apart."""
    return (
        ("auc", "pooled_auc", "balanced_accuracy_within_sites") if has_sites(metrics) else ("auc", "balanced_accuracy")
    )


def baseline_figures(name: str, baseline: Mapping[str, Any]) -> dict[str, Any]:
    """Under the names of the headline. Those of the site alone are pooled."""
    return {"pooled_auc": baseline["figures"]["auc"]} if name == "site" else baseline["figures"]


def design_name(design: Mapping[str, Any]) -> str:
    repeats = design.get("repeats", 1)
    return DESIGNS[design["kind"]].format(**design) + (f", repeated {repeats} times" if repeats > 1 else "")


def show(figure: Figure | None, form: str = "z.2f") -> str:
    if figure is None:
        return "undefined"
    value, low, high = (number(one, form) for one in (figure["value"], figure["low"], figure["high"]))
    return value if figure["low"] == figure["high"] else f"{value} ({low} to {high})"


def number(value: float, form: str) -> str:
    """With more digits where `form` would round it to 0 or to 1, since a limit's side of those is its whole point."""
    if (found := re.fullmatch(r"(.*)\.(\d)([f%])", form)) is None or not 1e-9 < abs(value) < 1 - 1e-9:
        return format(value, form)
    hidden = 2 * (found[3] == "%")
    digits = next((count for count in range(int(found[2]), 5) if 0 < round(abs(value), count + hidden) < 1), 5)
    return format(value, f"{found[1].replace('z', '')}.{digits}{found[3]}")


def cited_methods(refitted: bool, by_site: bool) -> str:
    if not refitted:
        return (
            "An AUC has the interval of DeLong et al. (1988), on the logit scale, and a difference of AUCs their "
            "paired one. A proportion has Wilson's (1927), and a difference of proportions Agresti and Min's (2005)."
        )
    variance = (
        "Variances are from the subjects' influences (LeDell et al. 2015), with a factor from Nadeau and Bengio (2003)"
        if by_site
        else "Variances are between folds, corrected after Nadeau and Bengio (2003) and Bouckaert and Frank (2004)"
    )
    return f"{variance}. Figures from 0 to 1 have Wilson's (1927) interval at that variance, and differences Wald's."


def decision_rule(settings: Mapping[str, Any], positive: str | None) -> str:
    if settings["threshold"]:
        return f"{positive} from a probability of {settings['threshold']:g}"
    for name in ("sensitivity", "specificity"):
        if settings[name]:
            return f"a threshold set on held-out training subjects for a {name} of {settings[name]:g} for {positive}"
    if settings["decision"] == "balanced":
        return "the class most probable for its share of the training subjects, so that classes weigh equally"
    return "the likeliest class"


def learning_verdict(curve: Mapping[str, Any]) -> str:
    verdict = {
        "rising": "so more subjects would probably help",
        "level": "so more subjects like these would help little",
        "unclear": "which leaves open whether more subjects would help",
    }[curve["verdict"]]
    gain = show(curve["gain_from_doubling"], "+z.2f")
    return f"Going from half of the subjects to all changed the AUC by {gain}, {verdict}."


def added_value_text(covariates: Mapping[str, Any]) -> str:
    alone, both = (show(covariates[name]["auc"]) for name in ("alone", "with_inputs"))
    names, added = ", ".join(covariates["names"]), show(covariates["added"]["auc"], "+z.2f")
    return f"From {names} alone the AUC is {alone}, and with the inputs {both}: they add {added}."


def findings(metrics: Mapping[str, Any]) -> list[str]:
    """What is wrong with the model, if anything. It leads every summary, as a good mean can hide it."""
    found, auc, referral = [], metrics["network"]["auc"], metrics["referral"]
    for name, figures in metrics["by_class"].items():
        if (hits := figures["sensitivity"]) and hits["value"] < RARELY:
            how = f"rarely found: {show(hits)} of them" if hits["value"] else "never found"
            found.append(f"People labelled {name} are {how}.")
        elif (missed := referral["by_class"][name]["wrong_and_not_referred"]) and missed["low"] > metrics["settings"][
            "referral_risk"
        ]:
            found.append(f"Of the people labelled {name}, {show(missed)} are misdiagnosed and not referred.")
    if auc and auc["low"] <= 0.5:
        found.append("These data do not show that the model does better than chance.")
    elif (covariates := metrics["covariates"]) and (added := covariates["added"]["auc"]) and added["low"] <= 0:
        found.append(f"These data do not show that the inputs add anything to {', '.join(covariates['names'])}.")
    if referral["referred"]["value"] > MOSTLY:
        found.append(f"The model refers {referral['referred']['value']:.0%} of the subjects, and so decides for few.")
    return found


def cautions(metrics: Mapping[str, Any], identified: bool) -> list[str]:
    """What a reader must know before quoting the figures."""
    subjects, found = metrics["subjects"], []
    shortcuts = {
        "acquisition": "Image sizes and series names alone predict the label (AUC {}), so the network may be "
        "reading the scanner and not the brain.",
        "outside_brain": "The skull and scalp alone predict the label (AUC {}). The network does not see them, but the "
        "classes differ in more than their brains.",
        "age_and_sex": "Age and sex alone predict the label (AUC {}), so the classes differ in them.",
        "site": "The site alone predicts the label (AUC {}). Only the figures within sites are free of that.",
    }
    for name, text in shortcuts.items():
        if name in metrics["baselines"] and (auc := metrics["baselines"][name]["figures"]["auc"]):
            found += [text.format(f"{auc['value']:.2f}")] * (auc["low"] > 0.5)
    if absent := [name for name, counts in subjects["by_class"].items() if not counts["subjects"]]:
        found.append(f"No subject has the label {' or '.join(absent)}, so some figures are undefined.")
    elif has_sites(metrics):
        sites = metrics["subgroups"].get("site", {})
        if partial := [site for site, group in sites.items() if group["classes"] < len(metrics["classes"])]:
            found.append(
                f"Not every class is present at {name_some(partial)}. Such a site has no AUC of its own, and one "
                "with a single class adds nothing to the figures within sites."
            )
    if metrics["positive"] is None and len(metrics["classes"]) == 2:
        found.append("The labels do not say which class is the disease. --positive names it.")
    if count := subjects["unanswered"]:
        found.append(
            f"{count} subject(s) got no answer, as an input could not be aligned or was far outside the training "
            "data. They count as wrong."
        )
    if metrics["calibration"]["state"] == "stale":
        found.append(
            "The model's probabilities and referral thresholds could not be fitted on enough real subjects held out."
        )
    if metrics["calibration"]["state"] == "none":
        found.append("There was no inner loop, so probabilities are not calibrated and few are referred.")
    if metrics["settings"]["harmonise"] and metrics["design"]["kind"] == "leave_one_site_out":
        found.append("Each tested site was new to its model, and so was not harmonised.")
    if not identified:
        found.append("Each row was taken to be a different person. If anyone has several, use --subject.")
    for why, count in subjects["left_out"].items():
        lacking = "label" if why == "unlabelled" else "usable input"
        found += [f"{count} subject{'s were' if count > 1 else ' was'} left out, with no {lacking}."] * bool(count)
    return found


def as_text(metrics: Mapping[str, Any]) -> str:
    """The main figures, for a terminal."""
    lines = [f"{metrics['subjects']['evaluated']} subjects; {design_name(metrics['design'])}. 95% intervals."]
    lines += metrics["findings"]
    names, leading = metric_names(metrics), headline(metrics)
    rows = [["", *(names[name] for name in leading), "AUC, network minus this" if metrics["baselines"] else ""]]
    compared = [(text, metrics[name], {}) for name, text in METHODS.items() if name in metrics] + [
        (baseline_name(name), baseline_figures(name, one), one["difference"])
        for name, one in metrics["baselines"].items()
    ]
    for text, figures, gaps in compared:
        cells = [show(figures[name]) if name in figures else "" for name in leading]
        rows.append([text, *cells, show(gaps["auc"], "+z.2f") if gaps else ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), ""]
    pooled = ", sites pooled" * has_sites(metrics)
    for name, figures in metrics["by_class"].items() if metrics["positive"] is None else ():
        lines.append(f"Found among those labelled {name}{pooled}: {show(figures['sensitivity'])}")
    for name, text in names.items():
        if name in ("sensitivity", "specificity") or name.endswith("prevalence"):
            lines.append(f"{text} for {metrics['positive']}{pooled}: {show(metrics['network'][name])}")
    referral = metrics["referral"]
    lines.append(f"Diagnosis: {metrics['decision']['rule']}.")
    lines.append(
        f"Referred: {referral['referred']['value']:.0%}. Accuracy of the rest: {show(referral['accuracy_of_rest'])}"
    )
    for name, own in referral["by_class"].items():
        if own["referred"]:
            missed = show(own["wrong_and_not_referred"])
            lines.append(f"  {name}: {own['referred']['value']:.0%} referred; misdiagnosed and not referred: {missed}")
    if metrics["covariates"]:
        lines.append(added_value_text(metrics["covariates"]))
    if clear := [name for name, one in metrics["importance"].items() if one["low"] > 0]:
        lines.append(f"It relies most on: {', '.join(clear[:5])}.")
    if metrics["learning_curve"]:
        lines.append(learning_verdict(metrics["learning_curve"]))
    if test := metrics["permutation_test"]:
        lines.append(f"Permutation test of the AUC: p = {test['p_value']:.3g} ({test['permutations']} shuffles)")
    return "\n".join([*lines, *(f"Note: {text}" for text in metrics["cautions"])])
