"""From a CSV log of Blackjack games to an improved policy and its gain, without playing it."""

import argparse
import tempfile
from pathlib import Path

import mcx

STICK, HIT = 0, 1
SEED = 0

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="log fewer games")
game_count = 20_000 if parser.parse_args().quick else 400_000
env = mcx.envs.Blackjack()


def logger(state, action):
    """Copy the dealer with probability 0.75. The exploration gives other policies support."""
    dealer_action = HIT if state[0] < 17 else STICK
    return 0.75 if action == dealer_action else 0.25


with tempfile.TemporaryDirectory() as directory:
    path = Path(directory, "games.csv")
    mcx.play(env, logger, episodes=game_count, seed=SEED).to_frame().to_csv(path, index=False)
    log = mcx.read_episodes(path)

# Is either candidate better than the logger?
candidates = {
    "copy the dealer": mcx.Deterministic(lambda state: HIT if state[0] < 17 else STICK),
    "stick on 20": mcx.Deterministic(lambda state: HIT if state[0] < 20 else STICK),
}
comparison = mcx.compare(log, candidates, return_range=(-1, 1))
print(comparison, end="\n\n")

# A real log has no exact values. Here the solver checks the estimates.
logger_value = mcx.exact_value(env, logger)
for name, candidate in candidates.items():
    print(f"Gain of {name}: {comparison.estimate_difference(name, 'logging policy')}")
    print(f"Exact gain: {mcx.exact_value(env, candidate) - logger_value:.6g}\n")

# What should be played instead?
result = mcx.improve_policy(log, return_range=(-1, 1), seed=SEED)
print(result)
print(f"Exact gain: {mcx.exact_value(env, result.strategy) - logger_value:.6g}")
print(f"Optimal gain: {mcx.exact_value(env, mcx.solve(env)) - logger_value:.6g}")

axes = mcx.plot.intervals(comparison)
exact_values = [logger_value, *(mcx.exact_value(env, strategy) for strategy in candidates.values())]
axes.plot(exact_values, range(len(comparison)), "k|", markersize=14, label="exact value")
axes.legend()
Path("figures").mkdir(exist_ok=True)
axes.figure.savefig("figures/evaluate_from_logs.png", dpi=150)
