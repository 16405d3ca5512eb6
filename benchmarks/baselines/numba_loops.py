"""Baselines in Numba, on dense arrays and without input validation."""

import numpy as np
from numba import njit


@njit
def monte_carlo(states, actions, rewards, lengths, shape, gamma, alpha, with_v):
    """First-visit. An alpha of 0 means sample averages."""
    q, n, first = np.zeros(shape), np.zeros(shape), np.full(shape, -1)
    v, m, first_v = np.zeros(shape[0]), np.zeros(shape[0]), np.full(shape[0], -1)
    begin = 0
    for length in lengths:
        for t in range(begin, begin + length):
            if first[states[t], actions[t]] < begin:
                first[states[t], actions[t]] = t
            if with_v and first_v[states[t]] < begin:
                first_v[states[t]] = t
        g = 0.0
        for t in range(begin + length - 1, begin - 1, -1):
            s, a, g = states[t], actions[t], rewards[t] + gamma * g
            if first[s, a] == t:
                n[s, a] += 1
                q[s, a] += alpha * (g - q[s, a]) if alpha else (g - q[s, a]) / n[s, a]
            if with_v and first_v[s] == t:
                m[s] += 1
                v[s] += (g - v[s]) / m[s]
        begin += length
    return q, v


@njit
def off_policy_prediction(
    states, actions, rewards, probabilities, lengths, target, gamma, weighted
):
    q, c = np.zeros(target.shape), np.zeros(target.shape)
    v, d = np.zeros(len(target)), np.zeros(len(target))
    begin = 0
    for length in lengths:
        g, w = 0.0, 1.0
        for t in range(begin + length - 1, begin - 1, -1):
            s, a, g = states[t], actions[t], rewards[t] + gamma * g
            state_weight = w * target[s, a] / probabilities[t]
            if weighted:
                c[s, a] += w
                q[s, a] += w / c[s, a] * (g - q[s, a])
                if state_weight == 0:
                    break
                d[s] += state_weight
                v[s] += state_weight / d[s] * (g - v[s])
            else:
                c[s, a] += 1
                q[s, a] += (w * g - q[s, a]) / c[s, a]
                d[s] += 1
                v[s] += (state_weight * g - v[s]) / d[s]
            w = state_weight
        begin += length
    return q, v


@njit
def find_greedy_action(q, s):
    best = 0
    for a in range(1, q.shape[1]):
        if q[s, a] > q[s, best]:
            best = a
    return best


@njit
def off_policy_control(states, actions, rewards, probabilities, lengths, shape, gamma):
    q, c = np.zeros(shape), np.zeros(shape)
    begin = 0
    for length in lengths:
        g, w = 0.0, 1.0
        for t in range(begin + length - 1, begin - 1, -1):
            s, a, g = states[t], actions[t], rewards[t] + gamma * g
            c[s, a] += w
            q[s, a] += w / c[s, a] * (g - q[s, a])
            if a != find_greedy_action(q, s):
                break
            w /= probabilities[t]
        begin += length
    return q


@njit
def retrace(states, actions, rewards, lengths, shape, gamma):
    q, n = np.zeros(shape), np.zeros(shape)
    begin = 0
    for length in lengths:
        g = 0.0
        for t in range(begin + length - 1, begin - 1, -1):
            s, a, g = states[t], actions[t], rewards[t] + gamma * g
            trace = 0.7 if a == find_greedy_action(q, s) else 0.0
            n[s, a] += 1
            q[s, a] += 12 / (n[s, a] + 11) * (g - q[s, a])
            g = q[s, find_greedy_action(q, s)] + trace * (g - q[s, a])
        begin += length
    return q


@njit
def temporal_difference(states, actions, rewards, lengths, shape, gamma, maximizes):
    """Q-learning if `maximizes`, and otherwise Sarsa, with a step size of 0.1."""
    q, begin = np.zeros(shape), 0
    for length in lengths:
        for t in range(begin, begin + length):
            target = rewards[t]
            if t + 1 < begin + length:
                next_state = states[t + 1]
                next_action = find_greedy_action(q, next_state) if maximizes else actions[t + 1]
                target += gamma * q[next_state, next_action]
            q[states[t], actions[t]] += 0.1 * (target - q[states[t], actions[t]])
        begin += length
    return q


@njit
def draw_outcome(offsets, probability, row):
    remainder, k = np.random.random(), offsets[row]
    while k + 1 < offsets[row + 1] and remainder >= probability[k]:
        remainder -= probability[k]
        k += 1
    return k


@njit
def on_policy_control(step, reset, tables, shape, episodes, max_steps, epsilon, gamma):
    """First-visit, with `step(tables, state, action) -> (next state or -1, reward)` compiled in."""
    q, n, seen = np.zeros(shape), np.zeros(shape), np.full(shape, -1)
    states, actions = np.empty(max_steps, np.int64), np.empty(max_steps, np.int64)
    rewards, first, steps = np.empty(max_steps), np.empty(max_steps, np.bool_), 0
    for episode in range(episodes):
        s, length = reset(tables), 0
        while s >= 0 and length < max_steps:
            explore = np.random.random() < epsilon
            a = int(np.random.random() * shape[1]) if explore else find_greedy_action(q, s)
            states[length], actions[length], first[length] = s, a, seen[s, a] != episode
            seen[s, a] = episode
            s, rewards[length] = step(tables, s, a)
            length += 1
        g = 0.0
        for t in range(length - 1, -1, -1):
            s, a, g = states[t], actions[t], rewards[t] + gamma * g
            if first[t]:
                n[s, a] += 1
                q[s, a] += (g - q[s, a]) / n[s, a]
        steps += length
    return steps


@njit
def online_q_learning(step, reset, tables, shape, episodes, max_steps, epsilon, gamma):
    """Takes the arguments of `on_policy_control`. The step size is 0.1."""
    q, steps = np.zeros(shape), 0
    for _ in range(episodes):
        s, length = reset(tables), 0
        while s >= 0 and length < max_steps:
            explore = np.random.random() < epsilon
            a = int(np.random.random() * shape[1]) if explore else find_greedy_action(q, s)
            next_state, target = step(tables, s, a)
            if next_state >= 0:
                target += gamma * q[next_state, find_greedy_action(q, next_state)]
            q[s, a] += 0.1 * (target - q[s, a])
            s, length = next_state, length + 1
        steps += length
    return steps


@njit
def table_reset(tables):
    starts = tables[4]
    return starts[int(np.random.random() * len(starts))]


@njit
def table_step(tables, state, action):
    offsets, probability, next_state, reward, _, width = tables
    k = draw_outcome(offsets, probability, state * width + action)
    return next_state[k], reward[k]


@njit
def random_play(tables, episodes, max_steps, keep):
    """Sample uniformly random episodes. Store their steps if `keep` is true."""
    size = 1024
    columns, total, steps = np.empty((size, 4)), 0.0, 0
    for _ in range(episodes):
        s, length = table_reset(tables), 0
        while s >= 0 and length < max_steps:
            a = int(np.random.random() * tables[5])
            next_state, reward = table_step(tables, s, a)
            if keep:
                if steps == len(columns):
                    columns = np.concatenate((columns, np.empty_like(columns)))
                columns[steps] = float(s), float(a), reward, 1 / tables[5]
            s, length, steps, total = next_state, length + 1, steps + 1, total + reward
    return steps, total, columns
