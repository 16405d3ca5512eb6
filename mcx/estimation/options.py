"""The options that `estimate`, `compare` and `improve_policy` share."""

from dataclasses import dataclass
from typing import Any

from mcx._core.rng import make_seed_sequence
from mcx.common.importance_sampling import SAMPLINGS
from mcx.common.intervals import Range, check_confidence, check_return_range
from mcx.common.optional_packages import require_package
from mcx.common.types import Seed
from mcx.common.validation import check_choice, check_flag, check_gamma
from mcx.policies.strategies import as_strategy

METHODS = ("auto", *SAMPLINGS, "weighted_per_decision", "doubly_robust", "model")
MODEL_METHODS = ("auto", "model", "doubly_robust")
INTERVALS = ("auto", "guaranteed")

_MAX_VALUE_RATIO = 10  # of a model's value to any possible value


@dataclass
class EstimationOptions:
    """The validated keyword arguments of `estimate`."""

    return_range: Range
    gamma: float
    method: str
    interval: str
    confidence: float
    behaviour: Any
    seed: Seed
    model: Any = None
    full_support: bool = False

    def __post_init__(self) -> None:
        self.return_range = lowest, highest = check_return_range(self.return_range)
        self.gamma = check_gamma(self.gamma)
        check_choice("method", self.method, METHODS)
        check_choice("interval", self.interval, INTERVALS)
        self.confidence = check_confidence(self.confidence)
        if isinstance(self.behaviour, str) and self.behaviour != "estimate":
            raise ValueError(
                f"behaviour must be a strategy, a classifier or 'estimate', got {self.behaviour!r}"
            )
        self.classifier = self.behaviour if hasattr(self.behaviour, "fit") else None
        if self.classifier is not None:
            _check_estimator("behaviour", self.classifier, "classifier")
        if self.model is not None:
            _check_estimator("model", self.model, "regressor")
            if self.method not in MODEL_METHODS:
                raise ValueError(f"model={self.model!r} is not used by method={self.method!r}")
        self.full_support = check_flag("full_support", self.full_support)
        self.is_estimated = isinstance(self.behaviour, str) or self.classifier is not None
        has_strategy = not (self.is_estimated or self.behaviour is None)
        self.behaviour_strategy = as_strategy(self.behaviour) if has_strategy else None
        self.seed_sequence = make_seed_sequence(self.seed)
        self.span = highest - lowest
        self.max_value = _MAX_VALUE_RATIO * (max(-lowest, highest) + self.span)

    @property
    def model_seed(self) -> int:
        """The `random_state` of scikit-learn's estimators."""
        return int(self.seed_sequence.generate_state(1)[0])


def _check_estimator(parameter: str, estimator: Any, kind: str) -> None:
    is_classifier = hasattr(estimator, "predict_proba")
    is_kind = (
        is_classifier if kind == "classifier" else hasattr(estimator, "predict") > is_classifier
    )
    if isinstance(estimator, type) or not (hasattr(estimator, "fit") and is_kind):
        methods = "fit and predict_proba" if kind == "classifier" else "fit and predict"
        raise TypeError(
            f"{parameter} must be an instance of a scikit-learn {kind}, with {methods}, "
            f"got {estimator!r:.200}"
        )
    require_package("sklearn", f"{parameter}={estimator!r:.80}", "logs")
