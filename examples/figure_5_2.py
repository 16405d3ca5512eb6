"""Sutton and Barto's Figure 5.2: Blackjack's optimal strategy and values, by exploring starts."""

import sys
from pathlib import Path

from matplotlib import pyplot

import mcx

SEED = 0
GAME_COUNTS = [10**power for power in range(4, 7 if "--quick" in sys.argv else 9)]

env = mcx.envs.Blackjack()
optimal = mcx.solve(env)
states = [state for state in env.model.observations if not state[3]]  # all but the naturals

print(f"{'games':>12}{'correct cells':>14}{'exact value':>14}")
for games in GAME_COUNTS:
    run = mcx.train(env, mcx.MonteCarlo(), episodes=games, exploring_starts=True, seed=SEED)
    correct = sum(run.policy.best_action(state) == optimal.best_action(state) for state in states)
    print(f"{games:12,}{correct:14}{mcx.exact_value(env, run.policy):14.6f}")
print(f"{'optimum':>12}{len(states):14}{mcx.exact_value(env, optimal):14.6f}")

figure, axes = pyplot.subplot_mosaic(
    [["strategy", "strategy"], ["soft", "hard"]],
    per_subplot_kw={("soft", "hard"): {"projection": "3d"}},
    figsize=(8.5, 8.2),
    layout="constrained",
)
figure.suptitle(f"Blackjack, learnt from {GAME_COUNTS[-1]:,} games")
mcx.plot.blackjack_strategy(run.policy, axes["strategy"], reference=optimal)
mcx.plot.blackjack_values(run.policy, axes["soft"], usable_ace=True)
mcx.plot.blackjack_values(run.policy, axes["hard"], usable_ace=False)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/figure_5_2.png")
