"""Tabular Q-learning in Numba, for comparing how many steps a learner needs."""

from itertools import product

import numba
import numpy as np

# (epsilon, exponent of the step size 1 / visits ** exponent, whether initial values are optimistic)
SETTINGS = list(product((0.1, 0.5), (0.5, 0.65, 0.8), (False, True)))


def pack_table(table, start):
    """Return cumulative start probabilities, outcome offsets by pair, and the outcomes."""
    rows = [row for actions in table for row in actions]
    outcomes = np.array([outcome for row in rows for outcome in row], np.float64)
    start = np.eye(len(table))[start] if np.ndim(start) == 0 else start
    return np.cumsum(start), np.cumsum([0, *map(len, rows)]), outcomes


@numba.njit
def run_q_learning(starts, offsets, outcomes, time_limit, gamma, setting, step_counts, seed):
    """Return Q [state, action] after each of `step_counts` steps."""
    np.random.seed(seed)
    epsilon, exponent, is_optimistic = setting
    action_count = (len(offsets) - 1) // len(starts)
    upper_bound = (outcomes[:, 2] / (1 - gamma * (1 - outcomes[:, 3]))).max()
    q = np.full((len(starts), action_count), upper_bound * is_optimistic)
    visits, results = np.zeros(q.shape), np.empty((len(step_counts), *q.shape))
    state, age = 0, time_limit
    for index, step_count in enumerate(np.diff(np.append(0, step_counts))):
        for _ in range(step_count):
            if age == time_limit:
                state, age = np.searchsorted(starts, draw_uniform() * starts[-1], "right"), 0
            action = first = int(draw_uniform() * action_count)  # a random start breaks ties
            for offset in range(action_count if draw_uniform() >= epsilon else 0):
                if q[state, (first + offset) % action_count] > q[state, action]:
                    action = (first + offset) % action_count
            pair = state * action_count + action
            row, remainder = offsets[pair], draw_uniform()
            while row + 1 < offsets[pair + 1] and remainder >= outcomes[row, 0]:
                row, remainder = row + 1, remainder - outcomes[row, 0]
            next_state, target, terminated = (
                int(outcomes[row, 1]),
                outcomes[row, 2],
                outcomes[row, 3],
            )
            if not terminated:
                target += gamma * q[next_state].max()
            visits[state, action] += 1
            q[state, action] += (target - q[state, action]) / visits[state, action] ** exponent
            state, age = next_state, time_limit if terminated else age + 1
        results[index] = q
    return results


@numba.njit
def draw_uniform():
    return np.random.random()
