"""Generators of tasks for `certificate_quality.py`. Each draws its parameters from `rng`.

None of them played a part in choosing the constants of `train`.
"""

import math
from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
from exact_task import OUTCOME, ExactTask
from numpy.random import Generator
from scipy.stats import binom, poisson

import mcx

SEPSIS_TERMINAL_STATES = [713, 714, 715]


def draw_int(rng: Generator, low: int, high: int) -> int:
    """Both limits are included."""
    return int(rng.integers(low, high + 1))


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def list_noise(radius: int) -> list[tuple[float, int]]:
    """Return (probability, displacement) for a centred binomial distribution."""
    weights = binom.pmf(range(2 * radius + 1), 2 * radius, 0.5).tolist()
    return list(zip(weights, range(-radius, radius + 1), strict=True))


def clip(value: int, highest: int) -> int:
    return min(max(value, 0), highest)


# Markov tables


def build_random_table(
    rng: Generator, state_count: int, termination: float = 0.0, **options
) -> ExactTask:
    """Each pair has three random successors, and terminates with probability `termination`."""

    def list_outcomes(state, action):
        mean = rng.random()
        for p in (1 - termination) * rng.dirichlet([1, 1, 1]):
            yield p, rng.integers(state_count), rng.normal(mean, 0.5), False
        yield termination, state, mean, True

    action_count = draw_int(rng, 2, 4)
    return ExactTask.tabulate(list_outcomes, range(state_count), action_count, [0, 1], **options)


def build_discounted_table(rng: Generator) -> ExactTask:
    gamma = rng.uniform(0.8, 0.95)
    return build_random_table(rng, draw_int(rng, 5, 30), time_limit=60, gamma=gamma)


def build_episodic_table(rng: Generator) -> ExactTask:
    return build_random_table(rng, draw_int(rng, 5, 30), rng.uniform(0.05, 0.3))


def build_short_table(rng: Generator) -> ExactTask:
    return build_random_table(rng, draw_int(rng, 4, 20), time_limit=draw_int(rng, 1, 4))


def build_layered_table(rng: Generator) -> ExactTask:
    """Every episode has the same length, and the state shows the step."""
    depth, width = draw_int(rng, 3, 7), draw_int(rng, 2, 4)

    def list_outcomes(state, action):
        layer = state[0]
        win_probability = rng.uniform(0.2, 0.8)
        for node, p in enumerate(rng.dirichlet([0.7] * width)):
            following = (layer + 1) % depth, node
            yield p * win_probability, following, 1.0, layer + 1 == depth
            yield p * (1 - win_probability), following, 0.0, layer + 1 == depth

    return ExactTask.tabulate(list_outcomes, product(range(depth), range(width)), 3, [(0, 0)])


def build_offset_table(rng: Generator) -> ExactTask:
    offset = rng.choice([-1, 1]) * draw_log_uniform(rng, 1e2, 1e7)
    return replace(build_layered_table(rng), reward_offset=float(offset))


def build_narrow_start_table(rng: Generator) -> ExactTask:
    """The start is a noisy decision. Most states are quiet, and seldom reached from it."""
    state_count = draw_int(rng, 15, 60)
    stake = rng.uniform(5, 20)

    def list_outcomes(state, action):
        if state:
            return [(0.5, rng.integers(1, state_count), 0.0, False), (0.5, 1, rng.random(), True)]
        win_probability = rng.uniform(0.4, 0.6)
        side_trips = [(0.1 / state_count, side, 0.0, False) for side in range(1, state_count)]
        return [(win_probability, 0, stake, True), (1 - win_probability, 0, 0.0, True), *side_trips]

    return ExactTask.tabulate(list_outcomes, range(state_count), 3, [0])


def build_rare_reward(rng: Generator) -> ExactTask:
    """In one stage, the ranking of the actions reverses by a rare prize or a rare loss."""
    stage_count = draw_int(rng, 1, 4)
    rare_stage = rng.integers(stage_count)
    probability = draw_log_uniform(rng, 3e-4, 1e-2)
    sign = rng.choice([-1, 1])
    rare_reward = sign * rng.uniform(1.5, 4) / probability

    def list_outcomes(stage, action):
        following, is_last = (stage + 1) % stage_count, stage + 1 == stage_count
        is_rare = stage == rare_stage and action == 1
        mean = -0.7 * sign if is_rare else rng.uniform(0, 0.3)
        for noise in -0.3, 0.3:
            yield 0.5, following, mean + noise, is_last
        yield probability * is_rare, following, rare_reward, is_last

    return ExactTask.tabulate(list_outcomes, range(stage_count), 2, [0])


def build_rare_transition(rng: Generator) -> ExactTask:
    """Rewards are small, but one action rarely leads to a state that pays for many steps."""
    probability = draw_log_uniform(rng, 2e-3, 1e-2)
    exit_probability = probability / rng.uniform(0.6, 1.5)
    rare_action = rng.integers(3)

    def list_outcomes(state, action):
        if state == "rich":
            return [(1 - exit_probability, state, 1.0, False), (exit_probability, state, 1.0, True)]
        if state == "entry":
            return [(1, "choice", rng.uniform(0, 0.1), False)]
        win_probability = 0.1 if action == rare_action else rng.uniform(0.25, 0.5)
        return [
            (win_probability, state, 1.0, True),
            (1 - win_probability, state, 0.0, True),
            (probability * (action == rare_action), "rich", 0.0, False),
        ]

    return ExactTask.tabulate(list_outcomes, ["entry", "choice", "rich"], 3, ["entry"])


def build_lost_sales(
    mean_demand: float, penalty: float, max_stock: int, max_order: int, **options
) -> ExactTask:
    """Lead time 2 and holding cost 1. The state is the stock and the order in transit."""
    demands = poisson.pmf(range(math.ceil(mean_demand + 6 * mean_demand**0.5)), mean_demand)

    def list_outcomes(state, order):
        stock, in_transit = state
        for demand, p in enumerate(demands.tolist()):
            surplus = stock - demand
            following = min(max(surplus, 0) + in_transit, max_stock), order
            yield p, following, -max(surplus, -penalty * surplus), False

    states = product(range(max_stock + 1), range(max_order + 1))
    return ExactTask.tabulate(list_outcomes, states, max_order + 1, [(0, 0)], **options)


def build_sparse_inventory(rng: Generator) -> ExactTask:
    """Thousands of pairs, most of them seldom visited, in long episodes."""
    sizes = draw_int(rng, 30, 60), draw_int(rng, 8, 11)
    time_limit = draw_int(rng, 200, 3000)
    return build_lost_sales(rng.uniform(3, 6), rng.uniform(3, 12), *sizes, time_limit=time_limit)


def build_queue_routing(
    arrival_rate: float, fast_rate: float, capacity: int, **options
) -> ExactTask:
    """Send each arrival to a fast or a slow server. A job costs 1 for each step that it stays."""

    def list_outcomes(state, action):
        fast, slow = state
        reward = -(fast + slow)
        joined = min(fast + (action == 0), capacity), min(slow + (action == 1), capacity)
        yield arrival_rate, joined, reward, False
        yield fast_rate, (max(fast - 1, 0), slow), reward, False
        yield 1 - arrival_rate - fast_rate, (fast, max(slow - 1, 0)), reward, False

    states = product(range(capacity + 1), repeat=2)
    return ExactTask.tabulate(list_outcomes, states, 2, [(0, 0)], **options)


def build_long_queue(rng: Generator) -> ExactTask:
    rates = rng.uniform(0.35, 0.47), rng.uniform(0.3, 0.4)
    return build_queue_routing(*rates, draw_int(rng, 8, 25), time_limit=draw_int(rng, 500, 5000))


# Hidden state


def build_aliased_table(rng: Generator) -> ExactTask:
    """Several states of a random table share each observation."""
    state_count = draw_int(rng, 6, 12)
    task = build_random_table(rng, state_count, time_limit=draw_int(rng, 8, 25))
    return replace(task, observations=rng.permutation(state_count) % draw_int(rng, 3, 5))


def build_hidden_mode(rng: Generator) -> ExactTask:
    """A mode is drawn at the start. It decides which action completes each stage."""
    stage_count = draw_int(rng, 1, 4)
    success = rng.uniform(0.2, 0.9, (stage_count, 2, 3))
    success[:, 0, 0] = success[:, 1, 1] = 0.95
    success[:, 1, 0] = success[:, 0, 1] = rng.uniform(0, 0.15)
    success[:, :, 2] *= 0.5

    def list_outcomes(state, action):
        stage, mode = state
        p = success[stage, mode, action]
        yield p, ((stage + 1) % stage_count, mode), 1.0, stage + 1 == stage_count
        yield 1 - p, state, -0.2, False

    states = product(range(stage_count), range(2))
    starts = [(0, 0), (0, 1)]
    return ExactTask.tabulate(list_outcomes, states, 3, starts, lambda s: s[0], time_limit=20)


def build_delayed_cost(rng: Generator) -> ExactTask:
    """A first action pays a bonus, and invisibly lowers the probability of the final reward."""
    length = draw_int(rng, 2, 7)
    cost = draw_log_uniform(rng, 0.1, 0.7)
    bonus = cost * rng.uniform(0.2, 0.6)

    def list_outcomes(state, action):
        position, has_bonus = state
        if position == 0:
            return [(1, (1, action), bonus * action, False)]
        if position < length:
            return [(1, (position + 1, has_bonus), -0.02 * action, False)]
        p = 0.85 - cost * has_bonus - 0.05 * action
        return [(p, state, 1.0, True), (1 - p, state, 0.0, True)]

    states = product(range(length + 1), range(2))
    return ExactTask.tabulate(list_outcomes, states, 2, [(0, 0)], lambda state: state[0])


def build_hidden_fatigue(rng: Generator) -> ExactTask:
    """Action 1 pays more, but builds up fatigue that lowers every later reward."""
    site_count, max_fatigue = draw_int(rng, 2, 5), draw_int(rng, 3, 8)
    bonuses = rng.uniform(0.05, 0.3, site_count)
    loss = rng.uniform(0.3, 0.6) / max_fatigue

    def list_outcomes(state, action):
        site, fatigue = state
        p = 0.65 + bonuses[site] * action - loss * fatigue
        for next_site in range(site_count):
            following = next_site, clip(fatigue + (2 if action else -1), max_fatigue)
            yield p, following, 1.0, False
            yield 1 - p, following, 0.0, False

    states = product(range(site_count), range(max_fatigue + 1))
    return ExactTask.tabulate(list_outcomes, states, 2, [(0, 0)], lambda s: s[0], time_limit=30)


# Continuous state, on a grid that is much finer than the bins in which it is observed


def build_binned_thermostat(rng: Generator) -> ExactTask:
    """Cool, idle or heat, to keep a drifting temperature near a target."""
    size, bin_count = 120, draw_int(rng, 3, 6)
    target, power = rng.uniform(0.3, 0.7) * size, draw_int(rng, 3, 8)
    drift, cost = draw_int(rng, -2, 2), rng.uniform(0.05, 0.4)
    noise = list_noise(4)

    def list_outcomes(level, action):
        reward = -(((level - target) / 20) ** 2) - cost * (action != 1)
        for p, shift in noise:
            yield p, clip(level + drift + power * (action - 1) + shift, size - 1), reward, False

    def observe(level):
        return level * bin_count // size

    return ExactTask.tabulate(list_outcomes, range(size), 3, range(size), observe, time_limit=30)


def build_binned_wear(rng: Generator) -> ExactTask:
    """Run a tool fast or slowly, or replace it before its wear reaches the point of failure."""
    size, bin_count = 100, draw_int(rng, 3, 6)
    replacement_cost, failure_cost = rng.uniform(1, 4), rng.uniform(6, 20)
    rates, incomes = (draw_int(rng, 3, 4), draw_int(rng, 6, 10)), (0.6, 1.0)
    noise = list_noise(3)

    def list_outcomes(wear, action):
        if action == 2:
            yield 1, 0, -replacement_cost, False
            return
        for p, shift in noise:
            following = wear + rates[action] + shift
            has_failed = following >= size
            yield (
                p,
                0 if has_failed else following,
                -failure_cost if has_failed else incomes[action],
                False,
            )

    def observe(wear):
        return wear * bin_count // size

    return ExactTask.tabulate(list_outcomes, range(size), 3, range(30), observe, time_limit=50)


def build_binned_trading(rng: Generator) -> ExactTask:
    """Hold one unit or none of an asset whose price reverts to its mean."""
    size, bin_count = 61, draw_int(rng, 3, 7)
    persistence, fee = rng.uniform(0.8, 0.95), rng.uniform(0.2, 1.5)
    noise = list_noise(4)

    def list_outcomes(state, position):
        price, held = state
        expected = size // 2 + persistence * (price - size // 2)
        reward = (held - position) * (price - size // 2) - fee * (held != position)
        for p, shift in noise:
            yield p, (clip(round(expected + 3 * shift), size - 1), position), reward, False

    def observe(state):
        return state[0] * bin_count // size, state[1]

    states = product(range(size), range(2))
    return ExactTask.tabulate(list_outcomes, states, 2, [(size // 2, 0)], observe, time_limit=40)


# Episodes that end by a clock, which is not observed


def build_timed_jobs(rng: Generator) -> ExactTask:
    """Longer jobs pay more in total, and mostly less for each unit of time."""
    site_count, deadline = draw_int(rng, 1, 4), draw_int(rng, 20, 60)
    durations = np.sort(rng.integers(1, 9, (site_count, 3)))
    payments = durations ** rng.uniform(0.3, 0.9) * rng.uniform(0.8, 1.2, durations.shape)
    moves = rng.dirichlet([1] * site_count, durations.shape)

    def list_outcomes(state, action):
        site, clock = state
        for next_site, delay in product(range(site_count), range(2)):
            end = clock + durations[site, action] + delay
            reward = payments[site, action] * (0.8 + 0.4 * delay)
            yield (
                moves[site, action, next_site],
                (next_site, end % deadline),
                reward,
                end >= deadline,
            )

    states = product(range(site_count), range(deadline))
    return ExactTask.tabulate(list_outcomes, states, 3, [(0, 0)], lambda state: state[0])


def build_truncated_jobs(rng: Generator) -> ExactTask:
    return replace(build_timed_jobs(rng), ends_by_truncation=True)


def build_fixed_season(rng: Generator) -> ExactTask:
    """Harvest, or invest in a higher yield. The season terminates after a fixed number of steps."""
    level_count, length = draw_int(rng, 3, 7), draw_int(rng, 8, 30)
    growth, cost = rng.uniform(0.3, 0.9), rng.uniform(0.2, 2)

    def list_outcomes(state, invests):
        level, clock = state
        following, is_last = (clock + 1) % length, clock + 1 == length
        if invests:
            yield growth, (min(level + 1, level_count - 1), following), -cost, is_last
            yield 1 - growth, (level, following), -cost, is_last
        else:
            for factor in 0.5, 1.5:
                yield 0.5, (level, following), factor * (1 + level) ** 0.7, is_last

    states = product(range(level_count), range(length))
    return ExactTask.tabulate(list_outcomes, states, 2, [(0, 0)], lambda state: state[0])


# Changes to a task


def rotate_actions(task: ExactTask, rng: Generator) -> ExactTask:
    shift = draw_int(rng, 1, task.action_count - 1)
    return replace(task, outcomes=np.roll(task.outcomes, shift, axis=1))


def shuffle_rewards(task: ExactTask, rng: Generator) -> ExactTask:
    outcomes = task.outcomes.copy()
    outcomes["reward"] = rng.permutation(outcomes["reward"])
    return replace(task, outcomes=outcomes)


def raise_one_action(task: ExactTask, rng: Generator) -> ExactTask:
    """The worst-paying action of one start improves, which the former policy would not notice."""
    outcomes, state = task.outcomes.copy(), task.start.argmax()
    means = task.compute_means("reward")[state]
    outcomes["reward"][state, means.argmin()] += np.ptp(means) + rng.uniform(0.1, 0.6)
    return replace(task, outcomes=outcomes)


def perturb_probabilities(task: ExactTask, rng: Generator) -> ExactTask:
    outcomes = task.outcomes.copy()
    outcomes["probability"] *= rng.lognormal(0, rng.uniform(0.15, 0.5), outcomes.shape)
    outcomes["probability"] /= outcomes["probability"].sum(axis=2, keepdims=True)
    return replace(task, outcomes=outcomes)


# Average reward


def build_average_lost_sales(rng: Generator) -> ExactTask:
    return build_lost_sales(rng.uniform(4, 6), rng.uniform(4, 19), max_stock=50, max_order=15)


def build_average_queue(rng: Generator) -> ExactTask:
    return build_queue_routing(rng.uniform(0.42, 0.46), rng.uniform(0.32, 0.38), capacity=50)


def build_average_machine(rng: Generator) -> ExactTask:
    """Produce, service or overhaul. These take unequal times, and a breakdown takes longest."""
    level_count = draw_int(rng, 10, 20)
    income, hazard = rng.uniform(8, 12), rng.uniform(0.1, 0.3)
    service_time, overhaul_time = rng.uniform(0.3, 0.8), rng.uniform(2, 4)
    repair_time = rng.uniform(8, 15)

    def list_outcomes(wear, action):
        if action == 1:
            yield 0.7, max(wear - 2, 0), -4.0, False, service_time
            yield 0.3, wear, -4.0, False, 2 * service_time
        elif action == 2:
            yield 1, 0, -12.0, False, overhaul_time
        else:
            share = wear / level_count
            breakdown = hazard * share**2
            yield breakdown, 0, -30.0, False, repair_time
            for increase, p in enumerate([0.5, 0.35, 0.15]):
                following = min(wear + increase, level_count - 1)
                yield p * (1 - breakdown), following, income * (1 - share / 2), False, 1 + share

    return ExactTask.tabulate(list_outcomes, range(level_count), 3, [0])


# Large tables


def build_airline_pricing(seat_count: int = 50, period_count: int = 400) -> ExactTask:
    """One of 10 fares in each period. Customers accept higher fares as departure approaches."""

    def list_outcomes(state, action):
        seats, period = state
        fare = 50.0 * (action + 1)
        p = 0.6 * math.exp(-fare / (100 + period / 2))
        following, departs = (period + 1) % period_count, period + 1 == period_count
        yield p, (max(seats - 1, 1), following), fare, departs or seats == 1
        yield 1 - p, (seats, following), 0.0, departs

    states = product(range(1, seat_count + 1), range(period_count))
    return ExactTask.tabulate(list_outcomes, states, 10, [(seat_count, 0)])


def load_sepsis(gamma: float) -> tuple[ExactTask, mcx.envs.TabularEnv] | None:
    """Read the arrays of icu-sepsis, if installed. Importing it would need the former `gym`."""
    spec = find_spec("icu_sepsis")
    if spec is None:
        return None
    with np.load(Path(spec.origin).parent / "envs" / "assets" / "dynamics.npz") as arrays:
        probabilities, rewards, start = arrays["tx_mat"], arrays["r_mat"], arrays["d_0"]
    width = np.count_nonzero(probabilities, axis=2).max()
    next_states = np.argsort(-probabilities, axis=2)[:, :, :width]
    outcomes = np.zeros(next_states.shape, OUTCOME)
    outcomes["next_state"] = next_states
    outcomes["probability"] = np.take_along_axis(probabilities, next_states, axis=2)
    outcomes["reward"] = np.take_along_axis(rewards, next_states, axis=2)
    outcomes["is_last"] = np.isin(next_states, SEPSIS_TERMINAL_STATES)
    env = mcx.envs.TabularEnv.from_arrays(probabilities, rewards, start, SEPSIS_TERMINAL_STATES)
    return ExactTask(outcomes, start, gamma=gamma), env
