"""Sutton and Barto's Figure 5.1: the value of each Blackjack state when sticking on 20 or 21."""

import sys
from pathlib import Path

from matplotlib import pyplot

import mcx

SEED = 0
GAME_COUNTS = (1_000, 50_000) if "--quick" in sys.argv else (10_000, 500_000)
PRINTED_STATES = [
    (13, 2, True, False),
    (16, 10, False, False),
    (20, 6, False, False),
    (21, 1, True, True),
]

stick_on_20 = mcx.Deterministic(lambda state: int(state[0] < 20))
figure, axes = pyplot.subplots(
    2, 2, figsize=(10, 8), subplot_kw={"projection": "3d"}, layout="constrained"
)

learners = []
for games, column in zip(GAME_COUNTS, axes.T, strict=True):
    learner = mcx.MonteCarloPrediction()
    mcx.train(mcx.envs.Blackjack(), learner, episodes=games, behaviour=stick_on_20, seed=SEED)
    learners.append(learner)
    for usable_ace, ax in zip((True, False), column, strict=True):
        mcx.plot.blackjack_values(learner.value, ax, usable_ace=usable_ace)
        ax.set_title(f"{ax.get_title()}, after {games:,} games")

print(f"{'total, dealer, ace, natural':28}{GAME_COUNTS[0]:10,}{GAME_COUNTS[1]:10,}{'exact':>10}")
for state in PRINTED_STATES:
    values = [learner.value(state) for learner in learners]
    values.append(mcx.exact_value(mcx.envs.Blackjack(start=state), stick_on_20))
    print(f"{state!s:28}" + "".join(f"{value:10.4f}" for value in values))

Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/figure_5_1.png")
