"""A custom simulator: how much should a shop order when delivery takes a day? Needs Numba."""

import sys

import mcx

SEED = 0
EPISODES = 50_000 if "--quick" in sys.argv else 2_000_000
CAPACITY = 12
PRICE, UNIT_COST, DELIVERY_COST, STORAGE_COST = 5.0, 2.0, 4.0, 0.2


def reset(rng):
    return rng.integers(CAPACITY + 1), 0


def is_legal(state, order):
    stock, in_transit = state
    return stock + in_transit + order <= CAPACITY


def step(state, order, rng):
    stock, in_transit = state
    sold = min(stock, rng.poisson(2.0))
    stock -= sold
    cost = UNIT_COST * order + DELIVERY_COST * (order > 0) + STORAGE_COST * stock
    season_ends = rng.random() < 0.05  # after 20 days on average
    return (stock + in_transit, order), PRICE * sold - cost, season_ends


levels = range(CAPACITY + 1)
env = mcx.envs.Simulator(
    reset, step, states=(len(levels), len(levels)), actions=len(levels), is_legal=is_legal
)
policy = mcx.train(env, episodes=EPISODES, seed=SEED).policy

print("The best order with nothing in transit")
print("stock", *(f"{stock:3}" for stock in levels))
print("order", *(f"{policy.best_action((stock, 0)):3}" for stock in levels))

fill_the_shelf = mcx.Deterministic(lambda state: CAPACITY - sum(state))
for name, strategy in [("learnt", policy), ("fill the shelf", fill_the_shelf)]:
    score = mcx.evaluate(env, strategy, episodes=EPISODES // 10, seed=SEED + 1)
    print(f"{name:15}{score.value:7.1f} a season ({score.low:.1f} to {score.high:.1f})")
