"""Optimal values and actions of a sparse MDP.

At gamma 1, policy iteration starts from a policy that surely stops, and replaces an action only by
a strictly better one. Such a change can close a loop only if the return of the loop is unbounded.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mcx._core.planning import PolicySweeper
from mcx.common.types import BoolArray, FloatArray, IndexArray
from mcx.common.validation import find_first
from mcx.mdp.modified_policy_iteration import EVALUATION_SWEEPS, iterate_values
from mcx.mdp.sparse_mdp import STOP, SparseMDP
lazy from mcx.mdp.linear_solver import MAX_RELATIVE_ERROR, MAX_RELATIVE_RESIDUAL

TIE_TOLERANCE = 1e-12  # values with a smaller relative difference count as equal
_VALUE_RESIDUAL = 2.0**-50  # relative; a few rounding errors
_STEP_COUNT_RESIDUAL = 1e-10  # relative; expected step counts only break ties


class UnboundedReturnError(Exception):
    """Its argument is the index of a state whose optimal return is unbounded."""


@dataclass(frozen=True)
class PolicyIterate:
    """A deterministic policy and its state values."""

    actions: IndexArray
    values: FloatArray
    margins: FloatArray  # differences in each state's value that may be rounding error


def solve_mdp(mdp: SparseMDP, legal: BoolArray, gamma: float) -> tuple[FloatArray, IndexArray]:
    """Return the optimal values [state, action], and for each state an action that attains them.

    A pair has value -inf if it is not `legal`, or if it risks an endless loop with rewards. Ties go
    to the action with the fewest expected steps to termination.

    Raises
    ------
    UnboundedReturnError
        If gamma is 1 and a loop has a positive mean reward.
    OverflowError
        If a value exceeds the range of a float.
    """
    if gamma < 1:
        allowed = legal
        actions, distances = mdp.find_shortest_paths(legal)
        fallback = np.where(legal, mdp.reward, -np.inf).argmax(axis=1)
        actions = np.where(actions == STOP, fallback, actions)
    else:
        # Continuing for ever with reward 0 is equivalent to stopping.
        zero_reward_pairs = mdp.find_closed_pairs(legal & (mdp.reward == 0))
        stoppable = np.asarray(zero_reward_pairs.any(axis=1))
        actions, allowed, distances = mdp.find_proper_policy(legal, stoppable)
        fallback = np.where(stoppable, zero_reward_pairs.argmax(axis=1), legal.argmax(axis=1))
        if (allowed != legal).any():
            # Search the excluded pairs for a loop with a positive mean reward.
            PolicyIteration(mdp, legal, gamma, distances).run_exactly(np.full_like(actions, STOP))
    iteration = PolicyIteration(mdp, allowed, gamma, distances)
    iterate = iteration.run(actions, _VALUE_RESIDUAL)
    action_values = iteration.rewards + mdp.compute_expectations(gamma * iterate.values)
    actions = np.where(iterate.actions == STOP, fallback, iterate.actions)

    tied = action_values >= (iterate.values - iterate.margins)[:, None]
    tied[mdp.states, actions] = allowed[mdp.states, actions]
    if np.count_nonzero(tied) > np.count_nonzero(tied[mdp.states, actions]):
        with suppress(OverflowError):  # step counts that overflow cannot break ties
            fastest = _minimize_step_count(mdp, tied)
            actions = np.where(fastest == STOP, actions, fastest)
    return action_values, actions


def _minimize_step_count(mdp: SparseMDP, allowed: BoolArray) -> IndexArray:
    """Return the actions with the fewest expected steps, or STOP where none surely terminates."""
    actions, allowed, distances = mdp.find_proper_policy(mdp.find_closed_pairs(allowed))
    if not allowed.any():
        return actions
    unit_costs = replace(mdp, reward=np.full(allowed.shape, -1.0))
    iteration = PolicyIteration(unit_costs, allowed, 1.0, distances)
    return iteration.run(actions, _STEP_COUNT_RESIDUAL).actions


class PolicyIteration:
    """Optimises over the `allowed` pairs, sweeping the states in order of their `distances`."""

    def __init__(
        self, mdp: SparseMDP, allowed: BoolArray, gamma: float, distances: FloatArray
    ) -> None:
        self.mdp, self.allowed, self.gamma = mdp, allowed, gamma
        self.rewards = np.where(allowed, mdp.reward, -np.inf)
        self.max_distance = float(distances.max(initial=1))
        order = np.argsort(distances, kind="stable")
        self.sweeper = PolicySweeper(
            mdp.table, self.rewards.ravel(), mdp.termination.ravel(), gamma, order
        )

    def run(self, actions: IndexArray, tolerance: float) -> PolicyIterate:
        """Try sweeps alone, to the relative residual `tolerance`, and otherwise `run_exactly`."""
        if self.gamma < 1 or self.rewards.max() < 0:
            improved = actions.copy()
            with np.errstate(all="ignore"):
                values = iterate_values(
                    self.mdp,
                    self.sweeper,
                    self.rewards,
                    self.max_distance,
                    improved,
                    self.gamma,
                    tolerance,
                )
            if values is not None:
                return self._build_iterate(improved, values)
            if self.gamma < 1:  # at gamma 1, `improved` may not terminate
                actions = improved
        return self.run_exactly(actions)

    def run_exactly(self, actions: IndexArray) -> PolicyIterate:
        """Alternate exact evaluation and improvement, from `actions`, until no value rises."""
        iterate, _ = self._evaluate_policy(actions)
        best_values = iterate.values
        # On a grid, this many rounds of sweeps cost about as much as one exact evaluation.
        round_count = 4 + math.isqrt(len(actions)) // 8
        iteration, next_trial, target_changes = 0, 1, True
        while True:
            iteration += 1
            greedy = self._improve_policy(iterate, 1)
            changed = greedy.actions != iterate.actions
            is_trial = iteration == next_trial and changed.any()
            targets = changed if target_changes else greedy.values == greedy.values.max()
            trial = self._try_shortest_path_policy(greedy, targets) if is_trial else greedy
            actions = self._improve_policy(trial, round_count).actions
            if is_trial:
                # A trial costs an evaluation. If the sweeps changed more actions, back off, and
                # switch between targeting the improved states and the most valuable ones.
                helped = (trial.actions != greedy.actions).sum() > (actions != trial.actions).sum()
                next_trial = iteration + 1 if helped else 2 * iteration + 1
                target_changes ^= not helped
            if self.gamma == 1:
                actions = self._remove_loops(actions, iterate)
            if (actions == iterate.actions).all():
                return iterate
            iterate, errors = self._evaluate_policy(actions)
            # Rounding errors could otherwise alternate between tied actions for ever.
            if not (iterate.values > best_values + iterate.margins + 4 * errors).any():
                return iterate
            best_values = np.maximum(best_values, iterate.values)

    def _build_iterate(
        self, actions: IndexArray, values: FloatArray, noise: FloatArray | float = 0.0
    ) -> PolicyIterate:
        pairs = self.mdp.states, actions
        next_magnitudes = self.mdp.compute_expectations(np.abs(values))[pairs]
        magnitudes = np.abs(self.mdp.reward[pairs]) + self.gamma * next_magnitudes
        margins = TIE_TOLERANCE * np.where(actions == STOP, 0.0, magnitudes)
        return PolicyIterate(actions, values, margins + noise + np.finfo(np.float64).tiny)

    def _evaluate_policy(
        self, actions: IndexArray, stop_values: FloatArray | float = 0.0
    ) -> tuple[PolicyIterate, FloatArray]:
        process = self.mdp.build_process(actions, stop_values).apply_discount(self.gamma)
        values, errors = process.solve_values()
        if not np.isfinite(values).all():
            raise OverflowError
        # Neighbouring states share large errors, which therefore cancel when actions are compared.
        noise = np.minimum(errors, MAX_RELATIVE_RESIDUAL * np.abs(values).max())
        return self._build_iterate(actions, values, noise), errors

    def _improve_policy(self, iterate: PolicyIterate, round_count: int) -> PolicyIterate:
        """Run up to `round_count` rounds of sweeps, for as long as an action changes."""
        actions, values = iterate.actions.copy(), iterate.values.copy()
        for round_index in range(round_count):
            previous = actions.copy()
            self.sweeper.evaluate_policy(values, EVALUATION_SWEEPS if round_index else 0)
            self.sweeper.improve_policy(actions, values, iterate.margins, TIE_TOLERANCE)
            if (actions == previous).all():
                break
        return PolicyIterate(actions, values, iterate.margins)

    def _try_shortest_path_policy(
        self, iterate: PolicyIterate, targets: BoolArray
    ) -> PolicyIterate:
        """Direct each state at the nearest of the `targets`, where that raises its value.

        Sweeps alone can need one iteration per state to carry an improvement along a chain.
        """
        actions, _ = self.mdp.find_shortest_paths(self.allowed, targets)
        try:
            trial, errors = self._evaluate_policy(actions, iterate.values)
        except OverflowError:
            return iterate
        better = (actions != STOP) & (trial.values > iterate.values + iterate.margins + errors)
        values = np.where(better, trial.values, iterate.values)
        return PolicyIterate(np.where(better, actions, iterate.actions), values, iterate.margins)

    def _remove_loops(self, actions: IndexArray, iterate: PolicyIterate) -> IndexArray:
        """Revert changes that close a loop through rounding error. Raise if a loop is unbounded."""
        while True:
            process = self.mdp.build_process(actions)
            classes = process.find_recurrent_classes()
            recurrent = classes >= 0
            if not recurrent.any():
                return actions
            advantages = process.reward + process.matrix @ iterate.values - iterate.values
            significant = advantages > iterate.margins * (MAX_RELATIVE_ERROR / TIE_TOLERANCE)
            has_advantage = np.isin(classes, classes[recurrent & significant])
            has_cost = np.isin(classes, classes[process.reward < 0])
            state = find_first(recurrent & (process.reward > 0) & (has_advantage | ~has_cost))
            if state is not None:
                raise UnboundedReturnError(state)
            actions = np.where(recurrent, iterate.actions, actions)
