"""Baselines for `learner(episode, policy)`, in plain Python."""

from collections import defaultdict


def create_table():
    """Map each (state, action) to [value, visits]."""
    return defaultdict(lambda: [0.0, 0])


def learn(episode, table, gamma=1.0):
    g, first_returns = 0.0, {}
    for state, action, reward in reversed(episode):
        g = reward + gamma * g
        first_returns[state, action] = g
    for pair, first_return in first_returns.items():
        cell = table[pair]
        cell[1] += 1
        cell[0] += (first_return - cell[0]) / cell[1]


def learn_off_policy(episode, table, target, gamma=1.0):
    """Weighted importance sampling of Q, keyed by pair, and of V, keyed by state."""
    g, weight = 0.0, 1.0
    for state, action, reward, probability in reversed(episode):
        g = reward + gamma * g
        cell = table[state, action]
        cell[1] += weight
        cell[0] += weight / cell[1] * (g - cell[0])
        weight *= target[state][action] / probability
        if weight == 0:
            break
        cell = table[state]
        cell[1] += weight
        cell[0] += weight / cell[1] * (g - cell[0])
