"""Monte Carlo reinforcement learning: Sutton and Barto, chapter 5."""

from importlib.util import find_spec

if find_spec("mcx._core.cython_utilities") is None:
    raise ImportError(
        f"mcx was found in {__path__[0]} without its compiled modules. Either run "
        "`pip install -e .` in that checkout, or start Python in another directory."
    )

from mcx.common.comparison import Comparison
from mcx.common.estimate import Estimate
from mcx.data.action_masks import ActionMasks
from mcx.data.episode import Episode, returns
from mcx.data.episodes import Episodes
from mcx.learners import (
    CertaintyEquivalence,
    Learner,
    MonteCarlo,
    MonteCarloPrediction,
    OffPolicyMonteCarlo,
    OffPolicyPrediction,
    QLearning,
    Retrace,
    RolloutPolicyIteration,
    Sarsa,
)
from mcx.learners.schedules import Exponential, Forgetting, Linear
from mcx.policies.policy import Policy
from mcx.policies.strategies import Deterministic, EpsilonGreedy, Uniform

# These import Gymnasium, SciPy or an extra, so they load on first use.
lazy import mcx.envs as envs  # noqa: F401
lazy import mcx.plot as plot  # noqa: F401
lazy from mcx.estimation import compare, estimate, improve_policy
lazy from mcx.logs import read_episodes
lazy from mcx.policies.network_policy import NetworkPolicy
lazy from mcx.runners import (
    Run,
    evaluate,
    evaluate_many,
    exact_value,
    learning_curves,
    play,
    solve,
    train,
    train_many,
    tune_parameters,
)

__version__ = "0.2.0"

__all__ = [
    "ActionMasks",
    "CertaintyEquivalence",
    "Comparison",
    "Deterministic",
    "Episode",
    "Episodes",
    "EpsilonGreedy",
    "Estimate",
    "Exponential",
    "Forgetting",
    "Learner",
    "Linear",
    "MonteCarlo",
    "MonteCarloPrediction",
    "NetworkPolicy",
    "OffPolicyMonteCarlo",
    "OffPolicyPrediction",
    "Policy",
    "QLearning",
    "Retrace",
    "RolloutPolicyIteration",
    "Run",
    "Sarsa",
    "Uniform",
    "compare",
    "estimate",
    "evaluate",
    "evaluate_many",
    "exact_value",
    "improve_policy",
    "learning_curves",
    "play",
    "read_episodes",
    "returns",
    "solve",
    "train",
    "train_many",
    "tune_parameters",
]
