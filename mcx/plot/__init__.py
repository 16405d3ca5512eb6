"""Plots of policies and results. Each function draws on `ax`, or on new axes, and returns them."""

from mcx.plot.blackjack import blackjack_strategy, blackjack_values
from mcx.plot.casino import casino_strategy
from mcx.plot.grids import grid_policy, racetrack_paths
from mcx.plot.policy_maps import policy_map
from mcx.plot.results import errors, intervals, learning_curves

__all__ = [
    "blackjack_strategy",
    "blackjack_values",
    "casino_strategy",
    "errors",
    "grid_policy",
    "intervals",
    "learning_curves",
    "policy_map",
    "racetrack_paths",
]
