"""Sutton and Barto's Exercise 5.12: learn to drive two racetracks, and draw the paths."""

import sys
import time
from pathlib import Path

from matplotlib import pyplot

import mcx

SEED = 0
EPISODES = 50_000 if "--quick" in sys.argv else 1_000_000

figure, axes = pyplot.subplots(1, 2, figsize=(10, 6), layout="constrained")
print(f"Mean steps to the finish, after {EPISODES:,} episodes")
print(f"{'track':8}{'learnt':>10}{'optimum':>10}{'seconds':>10}")
for track, ax in zip(("bend", "sweep"), axes, strict=True):
    env = mcx.envs.Racetrack(track)
    start_time = time.perf_counter()
    policy = mcx.train(env, episodes=EPISODES, seed=SEED).policy
    seconds = time.perf_counter() - start_time
    learnt_steps = -mcx.evaluate(env, policy, episodes=EPISODES // 10, seed=SEED + 1).value
    optimal_steps = -mcx.exact_value(env, mcx.solve(env))
    print(f"{track:8}{learnt_steps:10.2f}{optimal_steps:10.2f}{seconds:10.1f}")
    mcx.plot.racetrack_paths(policy, env, ax).set_title(track)

Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/racetrack.png")
