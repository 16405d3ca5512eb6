"""Off-policy evaluation and safe policy improvement from logged episodes."""

from mcx.estimation.improvement import Improvement, improve_policy
from mcx.estimation.off_policy_evaluation import compare, estimate
from mcx.estimation.result import LogEstimate

__all__ = ["Improvement", "LogEstimate", "compare", "estimate", "improve_policy"]
