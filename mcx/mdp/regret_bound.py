"""A bound on a policy's regret, from the Bayesian bootstrap (Rubin, 1981) of transition counts."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil, inf, log

import numpy as np

from mcx._core.values import ValueTable
from mcx.mdp.backward_induction import compute_value_trend, count_induction_steps
from mcx.mdp.empirical_model import EmpiricalModel
from mcx.mdp.empirical_planning import DEFAULT_MAX_BACKUPS
from mcx.mdp.objectives import Discounted, FiniteHorizon, Objective
from mcx.mdp.solver import NEARLY_UNDISCOUNTED, iterate_values
from mcx.mdp.sparse_mdp import TERMINATED, SparseMDP

PSEUDO_COUNT = 0.1  # of an unseen outcome for each pair, whose value is uniform over the range
# With fewer samples, a transition to unknown states of any value may well have been missed.
MIN_PAIR_COUNT = 4
MIN_STATE_COUNT = 48
MAX_DRAWS = 999  # beyond this, the tail is extrapolated as an exponential one
SOLVER_TOLERANCE = 1e-4  # of the error of a value, relative to the range of the values
REACH_TOLERANCE = 1e-5
MAX_REACH_HORIZON = 2000  # 1 / (1 - gamma) of the probability of reaching an unsampled pair
MIN_RELATIVE_RANGE = 1e-9  # a smaller range of the values is rounding error
MAX_ENDED_SLOPE = 1e-6  # relative to the value of a policy whose episodes have all terminated
UNLIMITED_STEPS = 10**9
TOLERANCE_CONFIDENCE = 0.95
TOLERANCE_DRAWS = 19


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
    regrets = bootstrap.sample_regrets(TOLERANCE_DRAWS, 1 - TOLERANCE_CONFIDENCE)
    return all(
        regret <= max(tolerance, bootstrap.empirical_regret + tolerance / 4) for regret in regrets
    )


class _Bootstrap:
    def __init__(self, table: ValueTable, objective: Objective) -> None:
        self.model = EmpiricalModel(table)
        self.objective = self.model.infer_horizon(objective)
        if isinstance(objective, Discounted) and objective.gamma >= NEARLY_UNDISCOUNTED:
            self.objective = FiniteHorizon(UNLIMITED_STEPS)
        self.empirical_regret = self.max_change = 0.0
        # The optimal values and the policy's, from which the sweeps of the next draw start.
        self.values = np.zeros((2, self.model.mdp.state_count))

    def sample_regrets(self, draw_count: int, max_reach: float) -> Iterator[float]:
        """Yield the regret in each resampled model, or infinity if the data supports no bound."""
        model, mdp = self.model, self.model.mdp
        reach = self._compute_unsampled_reach() if model.is_tried.any() else inf
        if reach > max_reach:
            yield inf
            return
        self.empirical_regret = self._compute_regret(mdp)
        values, gamma = self.values[0], self.objective.gamma
        means = mdp.pair_reward + mdp.compute_continuations(values, gamma)
        means[~model.is_tried] = 0
        deviations = np.sqrt(model.compute_variances(gamma * values))
        low = np.min((means - deviations)[model.is_tried])
        high = np.max((means + deviations)[model.is_tried])
        if not MIN_RELATIVE_RANGE * abs(high) < high - low < inf:
            yield inf
            return
        self.max_change = SOLVER_TOLERANCE * (high - low) * (1 - gamma)
        rng, pair_count = np.random.default_rng(0), len(means)
        reward_errors = np.sqrt(model.compute_variances() / np.maximum(model.counts, 1))
        for _ in range(draw_count):
            weights = rng.standard_gamma(model.outcomes["count"])
            totals = np.where(model.is_tried, model.sum_by_pair(weights), inf)
            draw = model.reweight_outcomes(mdp, weights / totals[model.outcome_pair])
            noise = reward_errors * rng.standard_normal(pair_count)
            unseen = rng.standard_gamma(PSEUDO_COUNT, pair_count)
            noise += unseen / (totals + unseen) * (rng.uniform(low, high, pair_count) - means)
            draw = replace(draw, pair_reward=draw.pair_reward + noise)
            yield self._compute_regret(draw) + reach * (high - low)

    def _compute_regret(self, mdp: SparseMDP) -> float:
        pairs, gamma = self.model.greedy_pairs, self.objective.gamma
        if isinstance(self.objective, Discounted):
            policy = mdp.restrict_pairs(mdp.mark_pairs(pairs))
            for each, values in zip((mdp, policy), self.values, strict=True):
                limits = DEFAULT_MAX_BACKUPS, self.max_change
                values[:] = iterate_values(each, gamma, values, None, *limits)[0].values
            return max(0.0, float(mdp.start @ (self.values[0] - self.values[1])))
        step_count = count_induction_steps(mdp, self.objective.max_steps, DEFAULT_MAX_BACKUPS)
        horizon = FiniteHorizon(step_count, gamma)
        self.values[0], optimal_slope = compute_value_trend(mdp, horizon)
        self.values[1], slope = compute_value_trend(mdp, horizon, pairs)
        optimum, value = self.values @ mdp.start
        # The end of a long horizon is irrelevant to a policy whose episodes have all terminated.
        if abs(slope) > MAX_ENDED_SLOPE * abs(value):
            optimum += (optimal_slope - slope) * (self.objective.max_steps - step_count)
        return max(0.0, float(optimum - value))

    def _compute_unsampled_reach(self) -> float:
        """Return the highest discounted probability of taking a pair with too few samples."""
        model, mdp = self.model, self.model.mdp
        state_counts = np.bincount(mdp.pair_state, model.counts, mdp.state_count)
        is_unsampled_state = state_counts < MIN_STATE_COUNT
        is_unsampled_state |= mdp.count_by_state(model.is_legal & ~model.is_tried) > 0
        is_unsampled_state |= ~np.append(model.is_tried, False)[model.greedy_pairs]
        is_unsampled = (model.counts < MIN_PAIR_COUNT) | is_unsampled_state[mdp.pair_state]
        is_exit = is_unsampled[model.outcome_pair]
        is_exit |= np.append(is_unsampled_state, False)[mdp.next_state]
        exits = model.sum_by_pair(mdp.probability * is_exit)
        next_state = np.where(is_exit, np.int32(TERMINATED), mdp.next_state)
        termination = model.sum_by_pair(mdp.probability * (next_state == TERMINATED))
        mdp = replace(mdp, next_state=next_state, pair_reward=exits, termination=termination)
        gamma = min(self.objective.gamma, 1 - 1 / MAX_REACH_HORIZON)
        if isinstance(self.objective, FiniteHorizon):
            gamma = min(gamma, 1 - 1 / (2 * self.objective.max_steps))
        zeros = np.zeros(mdp.state_count)
        solution, _ = iterate_values(mdp, gamma, zeros, None, DEFAULT_MAX_BACKUPS, REACH_TOLERANCE)
        return float(mdp.start @ np.where(is_unsampled_state, 1, solution.values))
