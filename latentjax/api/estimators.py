"""The stacked autoencoders as scikit-learn estimators."""

import inspect
import traceback
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from latentjax.config.reading import Reading
from latentjax.config.training import Settings, make_settings
from latentjax.data.cohort import Cohort
from latentjax.data.splits import Labels
from latentjax.diagnosis.fitting import calibration_of
from latentjax.errors import InputError
from latentjax.features.examples import Examples
from latentjax.inputs.preprocessor import Preprocessor
from latentjax.inputs.scores import Columns, as_numbers, columns_of
from latentjax.models.batches import SCORES, Output
from latentjax.training.ensembles import train_ensembles
from latentjax.training.inference import run_network
from latentjax.training.learner import TrainingSet
from latentjax.training.learners import learn
from latentjax.training.study import Study

_ARRAY: dict[str, Any] = {"dtype": np.float32, "ensure_all_finite": "allow-nan"}


class _Autoencoders(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Parameters are fields of `Settings`, where None stands for the preset's value."""

    _columns: Columns | None

    def transform(self, X: Any) -> np.ndarray:
        """The latent of each row: those of the ensemble's chosen members, side by side."""
        return np.asarray(self._run(X).latent)[:, self._in_use]

    def _run(self, X: Any) -> Output:
        check_is_fitted(self)
        examples = _examples(self._numbers(X, reset=False))
        return run_network(self.network_, examples, examples.case)

    def _numbers(self, X: Any, reset: bool) -> np.ndarray:
        """A DataFrame's columns of text become a column for each category that was met in `fit`."""
        if reset:
            texts = (
                [at for at, kind in enumerate(X.dtypes) if not is_numeric_dtype(kind)]
                if isinstance(X, pd.DataFrame)
                else []
            )
            self._columns = columns_of(_by_position(X, texts)) if texts else None
        if self._columns is None:
            return validate_data(self, X, reset=reset, **_ARRAY)
        X = pd.DataFrame(validate_data(self, X, reset=reset, skip_check_array=True))
        texts = [at for at, categories in enumerate(self._columns.values()) if categories]
        return check_array(as_numbers(_by_position(X, texts), self._columns), **_ARRAY)

    def _settings(self, **overrides: Any) -> Settings:
        options = {name: value for name, value in self.get_params().items() if value is not None}
        seed = check_random_state(options.pop("random_state", None)).randint(2**31 - 1)
        return make_settings({**options, "seed": seed, **overrides}, has_scans=False)

    def _keep(self, network: Any) -> None:
        self.network_ = network
        widths = np.repeat([widths[-1] for widths in network.module.widths], network.module.members)
        self._in_use = np.repeat(network.constants["weights"] > 0, widths)
        self._n_features_out = int(self._in_use.sum())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class StackedAutoencoderClassifier(ClassifierMixin, _Autoencoders):
    """An ensemble of stacked autoencoders, calibrated in an inner loop.

    It imputes, scales and encodes text for itself. `layers`, `bins`, `sparsity`, `noise` and `decay` each take a value
    or a sequence, and select gradient descent on their grid. `latentjax train --help` describes every parameter.
    """

    preset: str = "default"
    solver: str | None = None
    layers: Any = None
    bins: Any = None
    sparsity: Any = None
    noise: Any = None
    decay: Any = None
    sae_learning_rate: float | None = None
    pretrain_steps: int | None = None
    sae_steps: int | None = None
    inner_folds: int | None = None
    random_state: Any = 0

    def fit(self, X: Any, y: Any, groups: Any = None, unlabelled: Any = None) -> Self:
        """`groups` names each row's subject, where one has several. `unlabelled` rows join the pretraining.

        `unlabelled` may be a tuple of tables, which scikit-learn never takes for one entry for each row of `X`.
        """
        y = validate_data(self, y=y)
        X = self._numbers(X, reset=True)
        check_classification_targets(y)
        check_consistent_length(X, y, groups)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("The data has only one class. Training needs at least two.")
        subjects = np.arange(len(X)) if groups is None else pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
        if unlabelled is not None:
            tables = unlabelled if isinstance(unlabelled, tuple) else (unlabelled,)
            tables = tuple(self._numbers(table, reset=False) for table in tables)
            _check_arrived_whole(self, not isinstance(unlabelled, tuple) and len(tables[0]) == len(X))
            X = np.vstack([X, *tables])
            codes = np.pad(codes, (0, len(X) - len(codes)), constant_values=-1)
            subjects = np.concatenate([subjects, np.arange(len(subjects), len(X))])
        examples, labels = _examples(X), Labels(codes, subjects, tuple(map(str, self.classes_)))
        # One subject cannot be on both sides of an inner split.
        alone = labels.subject_counts(examples.case).min() < 2
        settings = self._settings(inner_folds=0) if alone else self._settings()
        (nested,) = learn(_study(examples, labels, settings), [examples.case], (settings.seed,))
        self._keep(nested[0].network)
        self.calibration_ = calibration_of(nested, labels)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        logits = np.asarray(self._run(X).logits, np.float64)
        return self.calibration_.probabilities(logits)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


@dataclass(kw_only=True, eq=False, repr=False)
class StackedAutoencoderFeatures(_Autoencoders):
    """One stack of autoencoders, pretrained with no labels at all. `transform` gives its bottleneck."""

    layers: str = "64-16"
    bins: int = 1
    sparsity: float = 0.01
    noise: float = 0.1
    decay: float = 0.1
    pretrain_steps: int = 500
    random_state: Any = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        examples, settings = _examples(self._numbers(X, reset=True)), self._settings()
        labels = Labels(np.full(len(examples.case), -1), examples.case, ())
        everyone = TrainingSet(examples.case, examples.case[:0], (settings.seed,))
        self._keep(*train_ensembles(_study(examples, labels, settings), [everyone]))
        return self


def _by_position(table: pd.DataFrame, texts: list[int]) -> pd.DataFrame:
    """With the columns numbered, as text or as floats."""
    return table.set_axis(range(table.shape[1]), axis=1).astype(
        {at: "str" if at in texts else float for at in range(table.shape[1])}
    )


def _check_arrived_whole(estimator: BaseEstimator, as_long_as_x: bool) -> None:
    """Refuses unlabelled rows that scikit-learn has cut down, or passed around a pipeline's earlier steps.

    Neither leaves a mark on the rows, so the only evidence is who is calling.
    """
    inner = estimator
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("sklearn.model_selection.") and as_long_as_x:
            raise InputError(
                "unlabelled is as long as X, so scikit-learn has cut it down to this fold's rows. "
                "Pass it in a tuple: unlabelled=(rows,)."
            )
        caller = frame.f_locals.get("self") if module == "sklearn.pipeline" else None
        if isinstance(caller, Pipeline) and caller is not inner:
            earlier = [
                step for _, step in caller.steps[: _position(caller, inner)] if step not in (None, "passthrough")
            ]
            if earlier and "unlabelled" not in (caller.transform_input or ()):
                raise InputError(
                    "unlabelled has not passed through the earlier steps of the Pipeline. Give the Pipeline "
                    "transform_input=['unlabelled'], under sklearn.set_config(enable_metadata_routing=True) and with "
                    "set_fit_request(unlabelled=True) on this estimator. Or drop those steps: it imputes and scales."
                )
            inner = caller


def _position(pipeline: Pipeline, step: BaseEstimator) -> int:
    """A step that is not found was cloned or wrapped, and is then taken to be the last."""
    return next((at for at, (_, other) in enumerate(pipeline.steps) if other is step), len(pipeline.steps) - 1)


def _study(examples: Examples, labels: Labels, settings: Settings) -> Study:
    columns = dict.fromkeys(map(str, range(examples.features[SCORES].shape[1])))
    return Study(Cohort(()), Reading(), settings, Preprocessor(columns=columns), examples, labels, None)


def _examples(scores: np.ndarray) -> Examples:
    rows = np.arange(len(scores), dtype=np.int32)
    return Examples({SCORES: scores}, {SCORES: rows[:, None]}, rows)
