"""Finds a zero-reward loop in the transition counts of an environment that has no table."""

from collections.abc import Hashable

import numpy as np

from mcx.mdp.empirical_model import EmpiricalModel
from mcx.mdp.reachability import find_closed_pairs
from mcx.policies.policy import Policy

# The visits of each pair of a loop that has never been seen to exit.
MIN_LOOP_VISITS = 1000
MIN_GREEDY_LOOP_VISITS = 30  # fewer suffice if the result of a run would stay in the loop


def find_loop_pairs(counts: Policy, final_policy: Policy | None) -> list[tuple[Hashable, Hashable]]:
    """Return each (state, action) of a loop in which no step had a reward or terminated."""
    model, vocabulary = EmpiricalModel(counts), counts._export()[0]

    def decode_pair(pair: np.intp) -> tuple[Hashable, Hashable]:
        cell = model.cells[pair]
        state, action = vocabulary.pair_state[cell], vocabulary.pair_action[cell]
        return vocabulary.states[state], vocabulary.actions[action]

    has_reward = model.sum_by_pair(model.outcomes["reward"] != 0) + model.compute_variances() > 0
    visits = model.counts * ((model.mdp.termination == 0) & ~has_reward)
    is_candidate = visits >= MIN_LOOP_VISITS
    if final_policy is not None:
        for pair in np.flatnonzero(find_closed_pairs(model.mdp, visits >= MIN_GREEDY_LOOP_VISITS)):
            state, action = decode_pair(pair)
            is_candidate[pair] |= final_policy.best_action(state) == action
    return list(map(decode_pair, np.flatnonzero(find_closed_pairs(model.mdp, is_candidate))))
