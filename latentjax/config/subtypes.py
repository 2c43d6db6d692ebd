"""The options of the rule that derives MCI subtypes from test scores."""

from dataclasses import dataclass

from latentjax.config.options import Options, option


@dataclass(frozen=True)
class SubtypeRule(Options):
    """Options of `label_subtypes`."""

    cutoff: float = option(1.5, "A score this many standard deviations worse than the norm is impaired.")
    memory: tuple[str, ...] = option(("memory",), "Domains whose impairment makes MCI amnestic.")
    reference: str | None = option(
        None, "Rows that give the norms when there is no table of norms: COLUMN=VALUE, or all."
    )
    adjust: tuple[str, ...] = option(
        ("age", "education"), "What the reference group's norms are adjusted for: age, education or both."
    )
    education: str | None = option(
        None, "Column that holds education as a number. Default: one called education or years_of_education."
    )
    complaint: str | None = option(
        None, "Column that says whether there is a complaint of decline. Default: one called complaint."
    )
    adl: str | None = option(
        None, "Column that scores difficulty in daily living. Default: one called bayer_adl or adl."
    )
    adl_limit: float = option(3.0, "Daily living is preserved below this score.")
    dementia: str | None = option(None, "Column that says whether there is dementia. Default: one called dementia.")
    with_scores: bool = option(False, "Give the table's own columns and the subtype, ready for training.")
