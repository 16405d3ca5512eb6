"""Lost-sales inventory: tune the textbook ordering rule, then beat it. Needs Numba."""

import sys
from pathlib import Path

from matplotlib import pyplot

import mcx

SEED = 0
TOTAL_STEPS = 10_000_000 if "--quick" in sys.argv else 100_000_000
LEAD_TIME = 4
MEAN_DEMAND = 5.0
MAX_ORDER = 10
HOLDING_COST = 1.0  # for each unit that is left at the end of a day
SHORTAGE_COST = 4.0  # for each unit of demand that finds no stock
NO_OPEN_ORDERS = (0,) * (LEAD_TIME - 1)


def reset(rng):
    """A state is the stock, followed by the open orders from oldest to newest."""
    return (0, *NO_OPEN_ORDERS)


def step(state, order, rng):
    surplus = state[0] - rng.poisson(MEAN_DEMAND)
    cost = HOLDING_COST * surplus if surplus > 0 else -SHORTAGE_COST * surplus
    return (max(surplus, 0) + state[1], *state[2:], order), -cost, False


def order_capped_base_stock(state, parameters):
    """Raise the stock and the open orders to `level`, but never order more than `cap`."""
    level, cap = parameters
    return min(max(level - sum(state), 0), cap)


env = mcx.envs.Simulator(reset, step, actions=MAX_ORDER + 1)
bounds = [(0, MAX_ORDER * LEAD_TIME), (0, MAX_ORDER)]
tuned = mcx.tune_parameters(
    env,
    order_capped_base_stock,
    bounds,
    total_steps=TOTAL_STEPS // 5,
    objective="average",
    seed=SEED,
)
run = mcx.train(
    env, total_steps=TOTAL_STEPS, objective="average", baseline=tuned.strategy, seed=SEED
)

print("level and cap", *tuned.parameters)
print(f"rule    {-tuned.evaluation.value:.3f} a day")
print(f"network {-run.evaluation.value:.3f} a day")
print("gain", run.gain)

figure, axes = pyplot.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
strategies = {"Capped base stock": tuned.strategy, "Network": run.policy}
typical_state = (0,) + (int(MEAN_DEMAND),) * (LEAD_TIME - 1)
for ax, (name, strategy) in zip(axes, strategies.items(), strict=True):
    mcx.plot.policy_map(
        strategy, range(17), range(9), ax, state=typical_state, actions=MAX_ORDER + 1
    )
    ax.set(title=f"{name}: units to order", xlabel="Stock", ylabel="Units that arrive tomorrow")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/lost_sales.png")
