"""Optimal values and actions of a sparse MDP.

At gamma 1, policy iteration starts from a policy that surely stops, and replaces an action only by
a strictly better one. Such a change can close a loop only if the return of the loop is unbounded.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mcx._core.planning import PolicySweeper
from mcx.common.graph import find_recurrent_classes
from mcx.common.types import BoolArray, FloatArray
from mcx.common.validation import find_first
from mcx.mdp.objectives import Discounted
from mcx.mdp.policy_evaluation import UnboundedReturnError, evaluate_policy
from mcx.mdp.reachability import (
    find_closed_pairs,
    find_proper_policy,
    find_reachable_states,
    find_shortest_paths,
)
from mcx.mdp.sparse_mdp import NO_PAIR, Pairs, SparseMDP
lazy from mcx.mdp.linear_solver import MAX_RELATIVE_ERROR, MAX_RELATIVE_RESIDUAL

TIE_TOLERANCE = 1e-12  # values with a smaller relative difference count as equal
_VALUE_RESIDUAL = 2.0**-50  # relative; a few rounding errors
_STEP_COUNT_RESIDUAL = 1e-10  # relative; expected step counts only break ties
# The error of sweeps is up to the residual times the horizon, so longer ones need a linear solver.
MAX_SWEPT_HORIZON = 10_000
# The fixed costs of exact evaluation and of a round of sweeps, in outcomes swept.
_EVALUATION_OVERHEAD = 1_500_000
_ROUND_OVERHEAD = 10_000
_ROUNDS_PER_MEAN_WIDTH = 4  # the mean width is the number of states at each distance
# On a grid, one exact evaluation costs a few rounds of sweeps, and one more for every 8 rows.
_MIN_ROUNDS = 4
_ROWS_PER_ROUND = 8


@dataclass(frozen=True)
class PolicyIterate:
    """A deterministic policy and its state values. NO_PAIR stops the episode."""

    pairs: Pairs
    values: FloatArray
    margins: FloatArray  # differences in each state's value that may be rounding error


def solve_exactly(mdp: SparseMDP, gamma: float) -> tuple[Pairs, FloatArray, FloatArray]:
    """Return an optimal policy, its values, and each pair's value less its reward.

    Every state must have an available pair. A pair has value -inf if it risks an endless loop with
    rewards. Ties go to the pair with the fewest expected steps to termination.

    Raises
    ------
    UnboundedReturnError
        If gamma is 1 and a loop has a positive mean reward.
    OverflowError
        If a value exceeds the range of a float.
    """
    allowed = available = mdp.pair_reward > -np.inf
    fallback = mdp.rows.find_best_pairs(mdp.pair_reward)
    if gamma < 1:
        pairs, distances = find_shortest_paths(mdp, available)
        pairs = np.where(pairs == NO_PAIR, fallback, pairs)
    else:
        # Continuing for ever with reward 0 is equivalent to stopping.
        is_zero_loop = find_closed_pairs(mdp, mdp.pair_reward == 0)
        loop_pairs = mdp.rows.find_best_pairs(np.where(is_zero_loop, 0, -np.inf))
        can_stop = loop_pairs != NO_PAIR
        termination = np.where(can_stop[mdp.pair_state], 1.0, mdp.termination)
        pairs, allowed, distances = find_proper_policy(
            replace(mdp, termination=termination), available
        )
        pairs[can_stop], fallback[can_stop] = NO_PAIR, loop_pairs[can_stop]
        if (allowed != available).any():
            # Search the excluded pairs for a loop with a positive mean reward.
            search = PolicyIteration(mdp, available, gamma, distances)
            search.run_exactly(np.full_like(pairs, NO_PAIR))
    iterate = PolicyIteration(mdp, allowed, gamma, distances).run(pairs, _VALUE_RESIDUAL)
    continuations = np.where(allowed, mdp.compute_continuations(iterate.values, gamma), -np.inf)
    pairs = np.where(iterate.pairs == NO_PAIR, fallback, iterate.pairs)

    tied = mdp.pair_reward + continuations >= (iterate.values - iterate.margins)[mdp.pair_state]
    tied[pairs] = allowed[pairs]
    if np.count_nonzero(tied) > np.count_nonzero(tied[pairs]):
        with suppress(OverflowError):  # step counts that overflow cannot break ties
            fastest = _minimize_step_count(mdp, tied)
            pairs = np.where(fastest == NO_PAIR, pairs, fastest)
    return pairs, np.where(allowed[pairs], iterate.values, -np.inf), continuations


def has_positive_loop(mdp: SparseMDP) -> bool:
    """Return whether a policy can reach a loop that never ends and has a positive mean reward."""
    available = mdp.pair_reward > -np.inf
    is_reachable = find_reachable_states(mdp, available)[mdp.pair_state]
    allowed = find_closed_pairs(mdp, available & is_reachable & (mdp.termination == 0))
    if not (mdp.pair_reward[allowed] > 0).any():
        return False
    search = PolicyIteration(mdp, allowed, 1.0, np.zeros(mdp.state_count))
    try:
        search.run_exactly(np.full(mdp.state_count, NO_PAIR, np.int64))
    except UnboundedReturnError, OverflowError:
        return True
    return False


def _minimize_step_count(mdp: SparseMDP, allowed: BoolArray) -> Pairs:
    """Return the pairs with the fewest expected steps, or NO_PAIR where none surely terminates."""
    pairs, allowed, distances = find_proper_policy(mdp, find_closed_pairs(mdp, allowed))
    if not allowed.any():
        return pairs
    unit_costs = replace(mdp, pair_reward=np.full(len(allowed), -1.0))
    iteration = PolicyIteration(unit_costs, allowed, 1.0, distances)
    return iteration.run(pairs, _STEP_COUNT_RESIDUAL).pairs


class PolicyIteration:
    """Optimises over the `allowed` pairs, sweeping the states in order of their `distances`."""

    def __init__(
        self, mdp: SparseMDP, allowed: BoolArray, gamma: float, distances: FloatArray
    ) -> None:
        self.mdp, self.allowed, self.gamma = mdp, allowed, gamma
        self.rewards = np.where(allowed, mdp.pair_reward, -np.inf)
        self.max_distance = float(distances.max(initial=1))
        order = np.argsort(distances, kind="stable")
        self.sweeper = PolicySweeper(mdp.rows, self.rewards, mdp.termination, gamma, order, False)

    def run(self, pairs: Pairs, tolerance: float) -> PolicyIterate:
        """Try sweeps alone, to the relative residual `tolerance`, and otherwise `run_exactly`."""
        min_cost = -float(self.rewards.max())
        if self.gamma == 1 and min_cost <= 0:  # the Bellman equation may have several solutions
            return self.run_exactly(pairs)
        state_count, improved = len(pairs), pairs.copy()
        # The sweeps may cost about as much as exact evaluation, which grows with the graph's width.
        width = int(min(state_count**0.5, _ROUNDS_PER_MEAN_WIDTH * state_count / self.max_distance))
        round_count = width + _EVALUATION_OVERHEAD // (len(self.mdp.next_state) + _ROUND_OVERHEAD)
        values, margins = np.zeros((2, state_count))
        # Sweeps from a lower bound keep the policy directed at termination.
        if self.gamma < 1:
            values += self.rewards[pairs].min(initial=0) / (1 - self.gamma)
        else:
            self.sweeper.improve_policy(improved, values, margins + np.inf, tolerance)
            for _ in range(round_count // 2):
                if self.sweeper.evaluate_policy(values, True) < min_cost / 2:
                    break
        for _ in range(round_count):
            if self.sweeper.improve_policy(improved, values, margins, tolerance):
                is_discounted = (1 - self.gamma) * MAX_SWEPT_HORIZON >= 1
                is_short = min_cost > 0 and -values.min() <= MAX_SWEPT_HORIZON * min_cost
                if is_discounted or is_short:
                    return self._build_iterate(improved, values)
                break
            self.sweeper.evaluate_policy(values, True)
        return self.run_exactly(improved if self.gamma < 1 else pairs)  # `improved` may not end

    def run_exactly(self, pairs: Pairs) -> PolicyIterate:
        """Alternate exact evaluation and improvement, from `pairs`, until no value rises."""
        iterate, _ = self._evaluate_policy(pairs)
        best_values = iterate.values
        round_count = _MIN_ROUNDS + math.isqrt(len(pairs)) // _ROWS_PER_ROUND
        iteration, next_trial, target_changes = 0, 1, True
        while True:
            iteration += 1
            greedy = self.improve_policy(iterate, 1)
            changed = greedy.pairs != iterate.pairs
            is_trial = iteration == next_trial and changed.any()
            targets = changed if target_changes else greedy.values == greedy.values.max()
            trial = self._try_shortest_path_policy(greedy, targets) if is_trial else greedy
            pairs = self.improve_policy(trial, round_count).pairs
            if is_trial:
                # A trial costs an evaluation. If the sweeps changed more pairs, back off, and
                # switch between targeting the improved states and the most valuable ones.
                helped = (trial.pairs != greedy.pairs).sum() > (pairs != trial.pairs).sum()
                next_trial = iteration + 1 if helped else 2 * iteration + 1
                target_changes ^= not helped
            if self.gamma == 1:
                pairs = self._remove_loops(pairs, iterate)
            if (pairs == iterate.pairs).all():
                return iterate
            iterate, errors = self._evaluate_policy(pairs)
            # Rounding errors could otherwise alternate between tied pairs for ever.
            if not (iterate.values > best_values + iterate.margins + 4 * errors).any():
                return iterate
            best_values = np.maximum(best_values, iterate.values)

    def _build_iterate(
        self, pairs: Pairs, values: FloatArray, noise: FloatArray | float = 0.0
    ) -> PolicyIterate:
        next_magnitudes = self.mdp.compute_continuations(np.abs(values), self.gamma)
        magnitudes = np.abs(self.mdp.pair_reward[pairs]) + next_magnitudes[pairs]
        margins = TIE_TOLERANCE * np.where(pairs == NO_PAIR, 0.0, magnitudes)
        return PolicyIterate(pairs, values, margins + noise + np.finfo(np.float64).tiny)

    def _evaluate_policy(
        self, pairs: Pairs, stop_values: FloatArray | float = 0.0
    ) -> tuple[PolicyIterate, FloatArray]:
        process = self.mdp.apply_policy(self.mdp.mark_pairs(pairs))
        process = replace(
            process, pair_reward=np.where(pairs == NO_PAIR, stop_values, process.pair_reward)
        )
        values, errors = evaluate_policy(process, Discounted(self.gamma))
        if not np.isfinite(values).all():
            raise OverflowError
        # Neighbouring states share large errors, which therefore cancel when pairs are compared.
        noise = np.minimum(errors, MAX_RELATIVE_RESIDUAL * np.abs(values).max())
        return self._build_iterate(pairs, values, noise), errors

    def improve_policy(self, iterate: PolicyIterate, round_count: int) -> PolicyIterate:
        """Run up to `round_count` rounds of sweeps, for as long as a pair changes."""
        pairs, values = iterate.pairs.copy(), iterate.values.copy()
        for round_index in range(round_count):
            previous = pairs.copy()
            if round_index:
                self.sweeper.evaluate_policy(values, False)
            self.sweeper.improve_policy(pairs, values, iterate.margins, TIE_TOLERANCE)
            if (pairs == previous).all():
                break
        return PolicyIterate(pairs, values, iterate.margins)

    def _try_shortest_path_policy(
        self, iterate: PolicyIterate, targets: BoolArray
    ) -> PolicyIterate:
        """Direct each state at the nearest of the `targets`, where that raises its value.

        Sweeps alone can need one iteration per state to carry an improvement along a chain.
        """
        pairs, _ = find_shortest_paths(self.mdp, self.allowed, targets)
        try:
            trial, errors = self._evaluate_policy(pairs, iterate.values)
        except OverflowError:
            return iterate
        better = (pairs != NO_PAIR) & (trial.values > iterate.values + iterate.margins + errors)
        values = np.where(better, trial.values, iterate.values)
        return PolicyIterate(np.where(better, pairs, iterate.pairs), values, iterate.margins)

    def _remove_loops(self, pairs: Pairs, iterate: PolicyIterate) -> Pairs:
        """Revert changes that close a loop through rounding error. Raise if a loop is unbounded."""
        while True:
            process = self.mdp.apply_policy(self.mdp.mark_pairs(pairs))
            classes = find_recurrent_classes(*process.list_edges(), process.termination > 0)
            recurrent = classes >= 0
            if not recurrent.any():
                return pairs
            continuations = process.compute_continuations(iterate.values, 1)
            advantages = process.pair_reward + continuations - iterate.values
            significant = advantages > iterate.margins * (MAX_RELATIVE_ERROR / TIE_TOLERANCE)
            has_advantage = np.isin(classes, classes[recurrent & significant])
            has_cost = np.isin(classes, classes[process.pair_reward < 0])
            state = find_first(recurrent & (process.pair_reward > 0) & (has_advantage | ~has_cost))
            if state is not None:
                raise UnboundedReturnError(state)
            pairs = np.where(recurrent, iterate.pairs, pairs)
