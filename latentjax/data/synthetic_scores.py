"""A generated cohort shaped like that of Senanayake et al. (ICPRAM 2017). It describes no real person."""

import numpy as np
import pandas as pd

from latentjax.data.subtypes import label_subtypes
from latentjax.errors import InputError

SCORES_BY_WAVE = (35, 29, 28, 28)

_DOMAINS = ("memory", "attention", "executive", "language", "visuospatial")
# Tests take the domains in turn, so that each wave's shorter battery still covers all five.
_DOMAIN_OF = np.arange(SCORES_BY_WAVE[0]) % len(_DOMAINS)
_TESTS = [f"{_DOMAINS[domain]}_{test // len(_DOMAINS) + 1}" for test, domain in enumerate(_DOMAIN_OF)]
_TIMED = np.isin(_TESTS, ("attention_1", "attention_2", "executive_1", "executive_2"))
_SD = 3.0 + np.arange(len(_TESTS)) % 8
_AGE_BANDS = ((70, 74), (75, 79), (80, 84), (85, 110))
_EDUCATION_BANDS = ((0, 11), (12, 30))

# In standard deviations of the norms. The advantage over them is set so that three in five are CN.
_ADVANTAGE = 0.11
_DECLINE_PER_WAVE = 0.06
_PANEL_NOISE = 0.15


def synthetic_waves(people: int = 837, seed: int = 0) -> tuple[pd.DataFrame, ...]:
    """One table for each of four waves, two years apart.

    Each has `subject`, `wave`, `diagnosis`, `age`, `sex`, `education`, its scores and `synthetic`. The
    diagnosis is the 1.5 SD rule as applied by a panel that sees each score with a little noise.
    """
    if people < 1:
        raise InputError(f"A generated cohort needs at least one person, not {people}.")
    random = np.random.default_rng(seed)
    age = np.clip(random.normal(78.6, 4.5, people), 70, 91).round(1)
    education = np.clip(random.normal(12, 3.6, people), 4, 24).round()
    sex = random.choice(["F", "M"], people, p=[0.57, 0.43])
    ability = _ADVANTAGE + random.normal(0, 0.55, (people, 1)) + random.normal(0, 0.5, (people, len(_DOMAINS)))
    decline = random.exponential(_DECLINE_PER_WAVE, ability.shape)

    waves = []
    for wave, count in enumerate(SCORES_BY_WAVE):
        now = (age + 2 * wave).round(1)
        z = (ability - wave * decline)[:, _DOMAIN_OF] + random.normal(0, 0.5, (people, len(_TESTS)))
        scores = (_norm_means(now, education) + np.where(_TIMED, -_SD, _SD) * z).round(1)
        seen = scores + _SD * random.normal(0, _PANEL_NOISE, scores.shape)
        panel = pd.DataFrame(seen, columns=_TESTS).assign(age=now, education=education)
        about = {
            "subject": [f"synthetic-{person + 1:04d}" for person in range(people)],
            "wave": wave + 1,
            "diagnosis": label_subtypes(panel, synthetic_domains(wave + 1), synthetic_norms())["subtype"],
            "age": now,
            "sex": sex,
            "education": education,
        }
        waves.append(pd.DataFrame(about | dict(zip(_TESTS[:count], scores.T, strict=False)) | {"synthetic": True}))
    return tuple(waves)


def synthetic_domains(wave: int = 1) -> pd.DataFrame:
    """The domain map of the tests given at `wave`, from 1 to 4."""
    tests = {"test": _TESTS, "domain": np.array(_DOMAINS)[_DOMAIN_OF], "higher_is_worse": _TIMED}
    return pd.DataFrame(tests).head(SCORES_BY_WAVE[wave - 1])


def synthetic_norms() -> pd.DataFrame:
    """The norms of every test, by bands of age and education."""
    bands = [
        pd.DataFrame(
            {"test": _TESTS, "mean": _norm_means(np.array([age[0]]), np.array([years[0]]))[0], "sd": _SD}
        ).assign(age_min=age[0], age_max=age[1], education_min=years[0], education_max=years[1])
        for age in _AGE_BANDS
        for years in _EDUCATION_BANDS
    ]
    return pd.concat(bands, ignore_index=True)


def _norm_means(age: np.ndarray, education: np.ndarray) -> np.ndarray:
    """`[people, tests]`: worse with each band of age, better with schooling."""
    older = np.digitize(age, [low for low, _ in _AGE_BANDS[1:]])
    schooled = np.digitize(education, [low for low, _ in _EDUCATION_BANDS[1:]])
    shift = 0.3 * schooled - 0.2 * older
    return (_SD * (7 + np.where(_TIMED, -1, 1) * shift[:, None])).round(2)
