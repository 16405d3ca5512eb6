"""The learners."""

from mcx.learners.base import Learner
from mcx.learners.certainty_equivalence import CertaintyEquivalence
from mcx.learners.off_policy import OffPolicyMonteCarlo, OffPolicyPrediction
from mcx.learners.on_policy import MonteCarlo, MonteCarloPrediction
from mcx.learners.retrace import Retrace
from mcx.learners.rollout_policy_iteration import RolloutPolicyIteration
from mcx.learners.temporal_difference import QLearning, Sarsa

__all__ = [
    "CertaintyEquivalence",
    "Learner",
    "MonteCarlo",
    "MonteCarloPrediction",
    "OffPolicyMonteCarlo",
    "OffPolicyPrediction",
    "QLearning",
    "Retrace",
    "RolloutPolicyIteration",
    "Sarsa",
]
