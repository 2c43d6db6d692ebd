"""Which of two classes is the disease. Sensitivity and specificity swap with it, so it is never guessed."""

import re

from latentjax.data.tables.spelling import fold_name

HEALTHY, UNKNOWN, ILL = -1, 0, 1

_HEALTHY = re.compile(
    r"healthy|controls?|normals?|hc|cn|nc|nl|cu|ctrl?|ctl|clear|well|benign|stable|smci|surviv(ed|ors?|al)|alive"
)
_ILL = re.compile(
    r"pd|ad|pmci|ill|sick|patients?|cases?|diseased?|disorder|affected|impair(ed|ment)|dement(ed|ia)|parkinsons?"
    r"|alzheimers?|tumou?r|cancer|malignant|converters?|progress(ive|ors?)|abnormal|died|dead|death|deceased|event"
    r"|\w{3,}(itis|osis|oma)"
)
_NEGATION = re.compile(r"no|non|not|without|free")
# These stand beside a name without changing its sense.
_FILLER = re.compile(r"cognitively|cognition|elderly|older|adults?|subjects?|volunteers?|group|matched|age|mci")
# Answers to the question that the label's column asks: no, then yes.
_ANSWERS = (("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true"))
_PAIRS = (("negative", "positive"), ("neg", "pos"), ("h", "p"), ("npd", "pd"))


def name_positive(classes: tuple[str, ...], column: str | None) -> str | None:
    """The disease among two `classes`, if their names and that of their `column` settle it."""
    if len(classes) != 2:
        return None
    names = {fold_name(name): name for name in classes}
    for no, yes in _ANSWERS:
        if {no, yes} == set(names):
            return names[no if _sense(column or "") == HEALTHY else yes]
    signed = [(f"{name[:-1]}-", name) for name in names if name.endswith("+")]
    for healthy, ill in (*_PAIRS, *signed):
        if {healthy, ill} == set(names):
            return names[ill]
    milder, worse = sorted(classes, key=_sense)
    # `PDD` beside `PD`: a name that holds a disease's own may be the worse form.
    doubtful = _sense(milder) == UNKNOWN and fold_name(worse) in fold_name(milder)
    return None if _sense(milder) == _sense(worse) or doubtful else worse


def _sense(name: str) -> int:
    """What a name says of health. A word that is not known here could reverse it, unless it qualifies a disease."""
    words = [word for word in _words(name) if not _FILLER.fullmatch(word)]
    plain = [word for word in words if not _NEGATION.fullmatch(word)]
    negated = (len(words) - len(plain)) % 2 == 1
    ill = [bool(_ILL.fullmatch(word)) for word in plain]
    if plain and all(map(_HEALTHY.fullmatch, plain)):
        return ILL if negated else HEALTHY
    if negated:
        return HEALTHY if any(ill) else UNKNOWN
    return ILL if plain and all(ill) else UNKNOWN


def _words(name: str) -> list[str]:
    """`Nondemented` and `unaffected` are two words each."""
    text = re.sub(r"['\u2019]s\b", "", fold_name(name))
    return re.findall(r"[^\W\d_]+", re.sub(r"\b(non|un)(?=[a-z]{2})", "non ", text))
