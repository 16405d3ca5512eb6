"""Learn Blackjack by three methods, then train until all 200 cells of the strategy are optimal."""

import sys
import time

import mcx

SEED = 0
QUICK = "--quick" in sys.argv
SHORT_RUN_GAMES = 50_000 if QUICK else 500_000
LONG_RUN_GAMES = 2_000_000 if QUICK else 2_000_000_000

env = mcx.envs.Blackjack()
optimal = mcx.solve(env)

methods = {
    "exploring starts": {"learner": mcx.MonteCarlo(), "exploring_starts": True},
    "on-policy, epsilon 0.1": {"learner": mcx.MonteCarlo(), "epsilon": 0.1},
    "off-policy, random play": {"learner": mcx.OffPolicyMonteCarlo(), "behaviour": mcx.Uniform()},
}
policies = {
    name: mcx.train(env, episodes=SHORT_RUN_GAMES, seed=SEED, **settings).policy
    for name, settings in methods.items()
}

print(f"Reward per game, after learning from {SHORT_RUN_GAMES:,} games")
print(f"{'':24}{'played (95%)':>20}{'exact':>12}")
for name, policy in {**policies, "optimum": optimal}.items():
    estimate = mcx.evaluate(env, policy, episodes=20 * SHORT_RUN_GAMES, seed=SEED + 1)
    margin = estimate.high - estimate.value
    print(f"{name:24}{estimate.value:10.4f} +- {margin:.4f}{mcx.exact_value(env, policy):12.6f}")

start_time = time.perf_counter()
run = mcx.train(
    env, mcx.MonteCarlo(), episodes=LONG_RUN_GAMES, exploring_starts=True, seed=SEED, progress=True
)
print(f"\nExploring starts: {run.episodes:,} games in {time.perf_counter() - start_time:.1f} s")
print("S sticks and H hits; a lowercase letter differs from the exact solution.\n")


def format_cell(state):
    action = run.policy.best_action(state)
    return "SH"[action] if action == optimal.best_action(state) else "sh"[action]


print(f"{'':9}{'Usable ace':33}No usable ace")
print("dealer " + "   ".join(["  A  2  3  4  5  6  7  8  9 10"] * 2))
match_count = 0
for total in range(21, 11, -1):
    panels = [
        [format_cell((total, up, ace, False)) for up in range(1, 11)] for ace in (True, False)
    ]
    match_count += sum(letter.isupper() for panel in panels for letter in panel)
    print(f"{total:6}   " + "     ".join("  ".join(panel) for panel in panels))
print(f"\n{match_count} of 200 cells match the exact solution")
