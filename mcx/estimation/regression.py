"""Models of action values and of the logger, fitted with scikit-learn."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
lazy from sklearn.base import clone
lazy from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import lars_path_gram

from mcx.common.types import BoolArray, FloatArray, IndexArray
from mcx.estimation.folds import Fold

_MIN_FITTED_ROWS = 10  # fewer rows get their mean
_MIN_BOOSTED_ROWS = 100
_VALIDATION_SHARE = 0.2
_BOOSTING_OPTIONS = frozendict(
    max_iter=200, max_leaf_nodes=8, early_stopping=True, validation_fraction=_VALIDATION_SHARE
)
_CLIPPED_QUANTILES = 0.002, 0.998  # an outlier must not decide a slope, or be extrapolated to
_RIDGE_PENALTIES = np.geomspace(1e-3, 3, 7)  # for columns of norm 1
_MIN_SCORE = 1e-12


def copy_estimator(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy, with `seed` as each `random_state` that is None."""
    copy = clone(estimator, safe=False)
    for name, value in getattr(copy, "get_params", dict)().items():
        if name.endswith("random_state") and value is None:
            copy.set_params(**{name: seed})
    return copy


@contextmanager
def _name_parameter(parameter: str, sample: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{parameter} failed on {sample} in a fold: {error}") from error


class LinearBoosting:
    """Histogram gradient boosting that starts from a linear model, which a small sample needs."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._trees: Any = None

    def fit(self, features: FloatArray, targets: FloatArray) -> None:
        self._bounds = np.quantile(features, _CLIPPED_QUANTILES, axis=0)
        inputs = np.clip(features, *self._bounds)
        self._means, self._intercept = inputs.mean(axis=0), targets.mean()
        inputs -= self._means
        norms = np.linalg.norm(inputs, axis=0)
        norms[(self._bounds[0] == self._bounds[1]) | (norms == 0)] = np.inf
        self._slopes = _fit_slopes(inputs / norms, targets - self._intercept) / norms
        if len(targets) >= _MIN_BOOSTED_ROWS:
            trees = HistGradientBoostingRegressor(**_BOOSTING_OPTIONS, random_state=self._seed)
            losses = -trees.fit(features, targets - self.predict(features)).validation_score_
            # They are kept if they save the loss of one validation row.
            if (losses[0] - losses[-1]) * _VALIDATION_SHARE * len(targets) > losses[0]:
                self._trees = trees

    def predict(self, features: FloatArray) -> FloatArray:
        values = (np.clip(features, *self._bounds) - self._means) @ self._slopes + self._intercept
        return np.asarray(values if self._trees is None else values + self._trees.predict(features))


def _fit_slopes(inputs: FloatArray, targets: FloatArray) -> FloatArray:
    """Average a ridge and a lasso, each with its best penalty by generalised cross-validation."""
    gram, products = inputs.T @ inputs, inputs.T @ targets

    def select_slopes(path: FloatArray, degrees: FloatArray) -> FloatArray:
        errors = targets @ targets - 2 * products @ path + np.sum(path * (gram @ path), axis=0)
        return path[:, np.argmin(errors / np.maximum(len(targets) - degrees, 1e-9) ** 2)]

    eigenvalues, basis = np.linalg.eigh(gram)
    inverses = 1 / (eigenvalues[:, None] + _RIDGE_PENALTIES)
    ridge = select_slopes(basis @ (inverses * (products @ basis)[:, None]), eigenvalues @ inverses)
    regular_gram = gram + _RIDGE_PENALTIES[0] * np.eye(len(gram))  # indicators are collinear
    # A path that stops early only lacks the smallest penalties.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        *_, path = lars_path_gram(products, regular_gram, n_samples=1, method="lasso")
    return (ridge + select_slopes(path, np.count_nonzero(path, axis=0))) / 2


class ActionValueModel:
    """A copy of the regressor `model` for each action, fitted to `targets`.

    If `model` is None, one `LinearBoosting` fits all actions, and one for each its residuals.
    """

    def __init__(
        self,
        model: Any,
        features: FloatArray,
        actions: IndexArray,
        targets: FloatArray,
        action_count: int,
        seed: int,
    ) -> None:
        self._shared = None
        self._scale = 1.0
        if model is None and len(targets) >= _MIN_FITTED_ROWS:
            self._scale = float(np.abs(targets - targets.mean()).mean()) or 1.0
            self._shared = LinearBoosting(seed)
            self._shared.fit(features, targets / self._scale)
            targets = targets / self._scale - self._shared.predict(features)
        self._means = np.full(action_count, targets.mean() if len(targets) else 0)
        self._regressors = {}
        for action in np.flatnonzero(np.bincount(actions) >= _MIN_FITTED_ROWS):
            regressor = LinearBoosting(seed) if model is None else copy_estimator(model, seed)
            with _name_parameter("model", f"an action's {np.sum(actions == action):,} steps"):
                regressor.fit(features[actions == action], targets[actions == action])
            self._regressors[action] = regressor

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the values [row, action]."""
        values = np.tile(self._means, (len(features), 1))
        for action, regressor in self._regressors.items():
            with _name_parameter("model", "one action's steps"):
                values[:, action] = np.ravel(regressor.predict(features))
        if self._shared is not None:
            values += self._shared.predict(features)[:, None]
        if not np.isfinite(values).all():
            raise ValueError(f"model predicted the value {values[~np.isfinite(values)][0]}")
        return np.asarray(values * self._scale)


def fit_logger(
    classifier: Any,
    features: FloatArray,
    actions: IndexArray,
    legal: BoolArray,
    folds: list[Fold],
    seed: int,
) -> FloatArray:
    """Return the cross-fitted probabilities [row, action]. `classifier` may be None for boosting.

    They are calibrated by isotonic regression, since an overconfident classifier gives useless
    weights. Only rows that did not take an action give it 0.
    """
    scores = np.zeros(legal.shape)
    for training, held_out in folds:
        if classifier is None:  # its validation split needs several rows of each action
            training = training[
                np.bincount(actions[training])[actions[training]] >= _MIN_FITTED_ROWS
            ]
        if len(columns := np.unique(actions[training])) > 1:
            default = HistGradientBoostingClassifier(**_BOOSTING_OPTIONS)
            fitted = copy_estimator(default if classifier is None else classifier, seed)
            with _name_parameter("behaviour", f"{len(training):,} steps"):
                fitted.fit(features[training], actions[training])
            scores[held_out[:, None], columns] = fitted.predict_proba(features[held_out])
    if not np.isfinite(scores).all():
        raise ValueError(f"behaviour predicted the probability {scores[~np.isfinite(scores)][0]}")
    scores = (scores + _MIN_SCORE) * legal
    scores /= scores.sum(axis=1, keepdims=True)
    for action, rows in enumerate(legal.T):
        _, ranks, counts = np.unique(scores[rows, action], return_inverse=True, return_counts=True)
        frequencies = np.bincount(ranks, actions[rows] == action) / counts
        scores[rows, action] = isotonic_regression(frequencies, weights=counts).x[ranks]
    return np.asarray(scores / scores.sum(axis=1, keepdims=True))
