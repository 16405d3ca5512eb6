"""The length of the rollouts of `RolloutPolicyIteration`.

A short horizon misses late rewards. A long one has more noise, and leaves fewer samples.
"""

from math import inf

import numpy as np

from mcx.common.types import FloatArray
from mcx.mdp.objectives import AverageReward, Objective

FIRST_HORIZON = 256
MIN_HORIZON = 32
DISCOUNT_RATIO = 6  # of the horizon to 1 / (1 - gamma)
EPISODE_RATIO = 3  # of the horizon to the mean length of episodes that terminate

# How many horizons must fit in the run; and if rewards come late.
AFFORDABLE_HORIZONS = 64
MIN_RUN_HORIZONS = 8

MAX_CUT_SHARE = 0.5
MAX_IMBALANCE = 0.4  # above it, rollouts end before they forget their start, as within a long cycle
NEGLIGIBLE_TAIL_SHARE = 0.02
LENGTHENING_SCORE = 4.0  # in standard errors
SHORTENING_SCORE = 2.0


class HorizonController:
    """Keeps the horizon just long enough that its second half hardly changes the gradient."""

    def __init__(self, objective: Objective, is_trained: bool) -> None:
        self.is_trained = is_trained
        self.is_average = isinstance(objective, AverageReward)
        self.discount_horizon = (
            DISCOUNT_RATIO / (1 - objective.gamma) if objective.gamma < 1 else inf
        )
        self.target = min(FIRST_HORIZON, self.discount_horizon)
        self.horizon: float = MIN_HORIZON
        self.unrewarded_horizon = 0.0  # the longest within which all rollouts tied

    def choose(
        self, tick_count: int, run_ticks: float, mean_length: float, randomness: float = 0
    ) -> int:
        """Return the horizon after `tick_count` ticks. `mean_length` is 0 if no episode terminates.

        Unless the network `is_trained` it starts short, because the first policies change quickly
        and may be unstable. An episode that terminates is played out, as it may pay at its end.
        `randomness` shortens it, since rollouts that tie cost the whole horizon.
        """
        ramp = 1 if self.is_trained else (tick_count / run_ticks) ** 2
        affordable = ramp * run_ticks / AFFORDABLE_HORIZONS
        episode_horizon = 0 if self.is_average else EPISODE_RATIO * mean_length
        required = max(min(episode_horizon, self.discount_horizon), 2 * self.unrewarded_horizon)
        required = min(required, run_ticks / MIN_RUN_HORIZONS)
        self.horizon = max((1 - randomness) * min(self.target, affordable), required, MIN_HORIZON)
        return int(self.horizon)

    def adapt(
        self, has_signal: bool, cut_share: float, imbalance: float, moments: FloatArray
    ) -> None:
        """`has_signal` is false while all rollouts have tied. The rest is `pop_statistics`."""
        sums, squares, magnitudes = moments
        excess, errors = np.abs(sums) - NEGLIGIBLE_TAIL_SHARE * magnitudes, np.sqrt(squares)
        is_cut = cut_share > MAX_CUT_SHARE
        if is_cut and not has_signal:
            self.unrewarded_horizon = self.horizon
        elif (excess > LENGTHENING_SCORE * errors).any() or (is_cut and imbalance > MAX_IMBALANCE):
            self.target = max(self.target, 2 * self.horizon)
        elif is_cut and self.horizon >= self.target and (excess <= SHORTENING_SCORE * errors).all():
            self.target = self.horizon / 2
