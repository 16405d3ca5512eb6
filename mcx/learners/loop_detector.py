"""Finds a zero-reward loop in the sampled steps of an environment that has no table."""

from collections.abc import Hashable
from typing import Any

from mcx.learners.certainty_equivalence import CertaintyEquivalence
from mcx.mdp.empirical_model import EmpiricalModel
from mcx.mdp.reachability import find_closed_pairs
from mcx.policies.policy import Policy

MIN_LOOP_VISITS = 1000  # of each pair of a loop that has never been seen to exit
SEARCH_GROWTH = 1.25  # of the step count, between two searches


class LoopDetector:
    """Counts transitions into a table of its own."""

    def __init__(self) -> None:
        self._counter = CertaintyEquivalence()
        self._table = Policy()
        self._step_count = 0
        self._next_search = float(MIN_LOOP_VISITS)

    def find_loop_pairs(self, episodes: Any) -> list[tuple[Hashable, Hashable]]:
        """Count `episodes`. If a search is due, return each (state, action) that is in a loop."""
        self._step_count += self._counter._count_steps(episodes, self._table)
        if self._step_count < self._next_search:
            return []
        self._next_search = SEARCH_GROWTH * self._step_count
        model = EmpiricalModel(self._table)
        has_reward = (
            model.sum_by_pair(model.outcomes["reward"] != 0) + model.compute_variances() > 0
        )
        is_candidate = (
            (model.counts >= MIN_LOOP_VISITS) & (model.mdp.termination == 0) & ~has_reward
        )
        cells = model.cells[find_closed_pairs(model.mdp, is_candidate)]
        vocabulary = self._table._export()[0]
        codes = zip(vocabulary.pair_state[cells], vocabulary.pair_action[cells], strict=True)
        return [(vocabulary.states[state], vocabulary.actions[action]) for state, action in codes]
