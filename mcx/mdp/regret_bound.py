"""A bound on a policy's regret, from the Bayesian bootstrap (Rubin, 1981) of transition counts."""

from collections.abc import Iterator
from math import ceil, inf, log

import numpy as np

from mcx._core.planning import EmpiricalModel
from mcx._core.values import ValueTable
from mcx.mdp.empirical_planning import (
    DEFAULT_MAX_BACKUPS,
    NEARLY_UNDISCOUNTED,
    count_induction_steps,
    extrapolate_score,
    get_horizon,
)
from mcx.mdp.objectives import FiniteHorizon, Objective

PSEUDO_COUNT = 0.1  # of an unseen outcome for each pair, whose value is uniform over the range
# With fewer samples, a transition to unknown states of any value may well have been missed.
MIN_PAIR_COUNT = 4
MIN_STATE_COUNT = 48
MAX_DRAWS = 999  # beyond this, the tail is extrapolated as an exponential one
SOLVER_TOLERANCE = 1e-6  # relative to the range of the values, and to 1 - gamma
TOLERANCE_CONFIDENCE = 0.95


def compute_regret_bound(table: ValueTable, objective: Objective, confidence: float) -> float:
    """Return the largest regret of the table's greedy policy in 1 / (1 - confidence) - 1 models."""
    draw_count = max(1, ceil(1 / (1 - confidence) - 1 - 1e-9))
    bootstrap = _Bootstrap(table, objective)
    bound = max(bootstrap.sample_regrets(min(draw_count, MAX_DRAWS), 1 - confidence))
    return float(bound * max(1, log(draw_count + 1) / log(MAX_DRAWS + 1)))


def meets_tolerance(table: ValueTable, objective: Objective, tolerance: float) -> bool:
    """Return whether the regret bound is at most `tolerance`.

    Under a time limit, the bound includes what a policy would gain by reading the clock. If that
    alone nearly exceeds `tolerance`, the rest of the bound must be a quarter of `tolerance`.
    """
    bootstrap = _Bootstrap(table, objective)
    regrets = bootstrap.sample_regrets(19, 1 - TOLERANCE_CONFIDENCE)
    return all(
        regret <= max(tolerance, bootstrap.empirical_regret + tolerance / 4) for regret in regrets
    )


class _Bootstrap:
    def __init__(self, table: ValueTable, objective: Objective) -> None:
        self.model = model = EmpiricalModel(table)
        self.choices, self.empirical_regret = model.find_choices(None), 0.0
        np.asarray(model.is_allowed).fill(True)
        self.gamma = objective.gamma
        self.horizon = (
            get_horizon(model, objective) if isinstance(objective, FiniteHorizon) else 10**9
        )
        self.state_offsets, self.pair_offsets = model.get_offsets()
        self.values, self.tolerance = np.zeros((2, model.state_count)), 1e-9

    def sample_regrets(self, draw_count: int, max_reach: float) -> Iterator[float]:
        """Yield the regret in each resampled model, or infinity if the data supports no bound."""
        model = self.model
        reach = self._compute_unsampled_reach() if model.pair_count else inf
        if reach > max_reach:
            yield inf
            return
        self.empirical_regret = self._compute_regret()
        means, variances = model.compute_action_values(self.gamma, self.values[0])
        low, high = np.min(means - np.sqrt(variances)), np.max(means + np.sqrt(variances))
        if not high - low > 1e-9 * abs(high):
            yield inf
            return
        self.tolerance = SOLVER_TOLERANCE * (high - low) / max(abs(high), abs(low))
        rng, counts = np.random.default_rng(0), np.asarray(model.counts)
        starts, lengths = self.pair_offsets[:-1], np.diff(self.pair_offsets)
        probabilities, rewards = np.asarray(model.probabilities), np.asarray(model.rewards)
        outcome_counts = probabilities * np.repeat(counts, lengths)
        reward_errors = np.sqrt(model.reward_variances / counts)
        for _ in range(draw_count):
            weights = rng.standard_gamma(outcome_counts)
            totals = np.add.reduceat(weights, starts)
            probabilities[:] = weights / np.repeat(totals, lengths)
            rewards[:] = np.add.reduceat(probabilities * model.outcome_rewards, starts)
            rewards += reward_errors * rng.standard_normal(len(counts))
            unseen = rng.standard_gamma(PSEUDO_COUNT, len(counts))
            rewards += unseen / (totals + unseen) * (rng.uniform(low, high, len(counts)) - means)
            yield self._compute_regret() + reach * (high - low)

    def _compute_regret(self) -> float:
        """Return the regret in the model as it is, and keep the optimal values in `values[0]`."""
        model, (optimal, achieved) = self.model, self.values
        if self.gamma <= NEARLY_UNDISCOUNTED:
            tolerance = self.tolerance * (1 - self.gamma) * 100
            model.solve(self.gamma, optimal, self.choices, True, tolerance, DEFAULT_MAX_BACKUPS)
            model.solve(self.gamma, achieved, self.choices, False, tolerance, DEFAULT_MAX_BACKUPS)
            return max(0.0, float(np.dot(model.starts, optimal - achieved)))
        step_count = count_induction_steps(model, self.horizon, DEFAULT_MAX_BACKUPS)
        achieved_scores = model.run_backward_induction(self.choices, step_count, None)
        optimal_scores = model.run_backward_induction(None, step_count, optimal[None])
        # The end of a long horizon is irrelevant to a policy whose episodes have all terminated.
        has_ended = np.ptp(achieved_scores[-2:]) <= 1e-6 * np.ptp(achieved_scores)
        horizon = step_count if has_ended else self.horizon
        regret = extrapolate_score(optimal_scores, step_count, horizon)
        return max(0.0, regret - extrapolate_score(achieved_scores, step_count, horizon))

    def _compute_unsampled_reach(self) -> float:
        """Return the highest discounted probability of taking a pair with too few samples."""
        model = self.model
        probabilities, rewards = np.asarray(model.probabilities), np.asarray(model.rewards)
        originals = probabilities.copy(), rewards.copy()
        pair_counts, next_states = np.diff(self.state_offsets), model.get_next_states()
        is_unsampled_state = (np.asarray(model.untried_counts) > 0) | (self.choices < 0)
        state_counts = np.diff(np.append(0, np.cumsum(model.counts))[self.state_offsets])
        is_unsampled_state |= state_counts < MIN_STATE_COUNT
        is_unsampled = np.asarray(model.counts) < MIN_PAIR_COUNT
        is_unsampled |= np.repeat(is_unsampled_state, pair_counts)
        is_exit = np.repeat(is_unsampled, np.diff(self.pair_offsets))
        is_exit |= (next_states >= 0) & is_unsampled_state[next_states]
        rewards[:] = np.add.reduceat(probabilities * is_exit, self.pair_offsets[:-1])
        probabilities[is_exit] = 0
        reach = np.zeros(model.state_count)
        gamma = min(self.gamma, 1 - 1 / (2 * min(self.horizon, 1000)))
        model.solve(gamma, reach, None, True, 1e-5, DEFAULT_MAX_BACKUPS)
        probabilities[:], rewards[:] = originals
        return float(np.dot(model.starts, np.where(is_unsampled_state, 1, reach)))
