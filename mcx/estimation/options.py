"""The options that `estimate`, `compare` and `improve_policy` share."""

from dataclasses import dataclass
from typing import Any

from mcx._core.rng import make_seed_sequence
from mcx.common.importance_sampling import SAMPLINGS
from mcx.common.intervals import Range, check_confidence, check_return_range
from mcx.common.types import Seed
from mcx.common.validation import check_choice, check_gamma
from mcx.policies.strategies import as_strategy

METHODS = ("auto", *SAMPLINGS, "weighted_per_decision", "doubly_robust", "model")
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

    def __post_init__(self) -> None:
        self.return_range = lowest, highest = check_return_range(self.return_range)
        self.gamma = check_gamma(self.gamma)
        check_choice("method", self.method, METHODS)
        check_choice("interval", self.interval, INTERVALS)
        self.confidence = check_confidence(self.confidence)
        self.is_estimated = isinstance(self.behaviour, str)
        if self.is_estimated and self.behaviour != "estimate":
            raise ValueError(f"behaviour must be a strategy or 'estimate', got {self.behaviour!r}")
        has_strategy = not (self.is_estimated or self.behaviour is None)
        self.behaviour_strategy = as_strategy(self.behaviour) if has_strategy else None
        self.seed_sequence = make_seed_sequence(self.seed)
        self.span = highest - lowest
        self.max_value = _MAX_VALUE_RATIO * (max(-lowest, highest) + self.span)

    @property
    def candidate_methods(self) -> tuple[str, ...]:
        """The methods whose estimate may be the centre of an interval."""
        if self.method not in ("auto", "model", "doubly_robust"):
            return (self.method,)
        # Probabilities estimated from all episodes would make the folds dependent.
        if self.is_estimated:
            return ("weighted_per_decision",)
        if self.method == "doubly_robust":
            return (self.method,)
        return "weighted_per_decision", "doubly_robust"
