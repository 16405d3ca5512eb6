"""When to exercise an American put: a network beside the binomial tree's answer. Needs Numba."""

import math
import sys
from pathlib import Path

import numpy as np

import mcx

SEED = 0
TOTAL_STEPS = 5_000_000 if "--quick" in sys.argv else 100_000_000
SPOT = 100.0
STRIKE = 100.0
WEEK_COUNT = 52
INTEREST = 0.08 / WEEK_COUNT  # both are for one week
VOLATILITY = 0.3 / math.sqrt(WEEK_COUNT)
LEVELS_PER_WEEK = 100  # of the tree


def reset(rng):
    return 0, SPOT


def step(state, exercises, rng):
    week, price = state
    if exercises or week == WEEK_COUNT:
        return state, math.exp(-INTEREST * week) * max(STRIKE - price, 0.0), True
    log_return = rng.normal(INTEREST - VOLATILITY**2 / 2, VOLATILITY)
    return (week + 1, price * math.exp(log_return)), 0.0, False


def is_legal(state, exercises):
    return not exercises or state[1] < STRIKE


def solve_binomial_tree():
    """Return the option's value, and by week the highest price at which to exercise it."""
    up = math.exp(VOLATILITY / math.sqrt(LEVELS_PER_WEEK))
    growth = math.exp(INTEREST / LEVELS_PER_WEEK)
    up_probability = (growth - 1 / up) / (up - 1 / up)
    values = np.zeros(WEEK_COUNT * LEVELS_PER_WEEK + 1)
    boundary = {}
    for week in range(WEEK_COUNT, 0, -1):
        payoffs = STRIKE - SPOT * up ** np.arange(1 - len(values), len(values), 2)
        boundary[week] = STRIKE - payoffs[payoffs > values].min()
        values = np.maximum(values, payoffs)
        for _ in range(LEVELS_PER_WEEK):
            values = (up_probability * values[1:] + (1 - up_probability) * values[:-1]) / growth
    return values.item(), boundary


env = mcx.envs.Simulator(reset, step, actions=["hold", "exercise"], is_legal=is_legal)
policy = mcx.train(env, total_steps=TOTAL_STEPS, seed=SEED).policy
value = mcx.evaluate(env, policy, episodes=TOTAL_STEPS // 50, seed=SEED + 1)
exact_value, boundary = solve_binomial_tree()
print(f"network {value.value:.3f} ({value.low:.3f} to {value.high:.3f})")
print(f"tree    {exact_value:.3f}")

prices = np.linspace(0.6 * STRIKE, 1.05 * STRIKE, 200)
ax = mcx.plot.policy_map(policy, range(WEEK_COUNT), prices, is_legal=is_legal)
ax.plot(boundary.keys(), boundary.values(), color="black", label="binomial tree")
ax.set(title="The network's exercise boundary", xlabel="Week", ylabel="Share price")
ax.set_xlim(0, WEEK_COUNT - 1)
ax.legend(loc="upper left")
Path("figures").mkdir(exist_ok=True)
ax.figure.savefig("figures/american_put.png")
