"""The classical learners that a researcher would try on a table. Each gives probabilities for the test rows."""

from typing import Any

import numpy as np
from catboost import CatBoostClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

BLENDED = ("logistic", "svm", "extra_trees", "catboost")
# Past this many columns, each of CatBoost's trees tries a sample of them. It would otherwise take hours.
CATBOOST_COLUMNS = 100


def peers(columns: int, least_class: int, seed: int) -> dict[str, Any]:
    """Unfitted, each on one core. CatBoost takes missing values itself, and the rest get medians and flags."""
    inner = StratifiedKFold(min(5, least_class), shuffle=True, random_state=seed)

    def scaled(model: Any) -> Any:
        return make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler(), model)

    tuned = GridSearchCV(
        LogisticRegression(max_iter=2000), {"C": np.logspace(-3, 2, 6)}, scoring="neg_log_loss", cv=inner
    )
    return {
        "logistic": scaled(tuned),
        "svm": scaled(CalibratedClassifierCV(SVC(), cv=inner, ensemble=False)),
        "random_forest": scaled(RandomForestClassifier(300, random_state=seed)),
        "extra_trees": scaled(ExtraTreesClassifier(300, random_state=seed)),
        "catboost": catboost(seed, thread_count=1, rsm=min(1, CATBOOST_COLUMNS / columns)),
    }


def catboost(seed: int, **options: Any) -> CatBoostClassifier:
    return CatBoostClassifier(random_seed=seed, verbose=False, allow_writing_files=False, **options)
