"""Learn casino Blackjack's basic strategy from simulated rounds, and measure its house edge."""

import sys
from pathlib import Path

import mcx

SEED = 0
ROUNDS = 2_000_000 if "--quick" in sys.argv else 1_000_000_000
ACTION_NAMES = ["stand", "hit", "double", "split", "surrender"]

env = mcx.envs.CasinoBlackjack(decks=6, late_surrender=True)
policy = mcx.train(env, episodes=ROUNDS, seed=SEED, progress=True).policy
published = env.get_basic_strategy()

# Surrender is legal at the first decision only, so these states are the cells of the chart.
first_states = sorted(state for state in policy.states() if state[5])
differences = [s for s in first_states if not published.probability(s, policy.best_action(s))]
print(f"{len(first_states) - len(differences)} of {len(first_states)} cells match the chart")
for state in differences:
    total, dealer, usable_ace, pair, *_ = state
    hand = f"{'soft' if usable_ace else 'hard'} {total}{' (pair)' if pair else ''}"
    upcard = "A" if dealer == 1 else dealer
    learnt = policy.best_action(state)
    expected = next(action for action in range(5) if published.probability(state, action))
    gap = policy.value(state, learnt) - policy.value(state, expected)
    print(
        f"  {hand} v {upcard}: learnt {ACTION_NAMES[learnt]}, published {ACTION_NAMES[expected]}; "
        f"their estimated values differ by {gap:.4f}"
    )

print("\nHouse edge in percent of the initial bet, with a 95% interval")
for name, strategy in {"learnt": policy, "published": published}.items():
    estimate = mcx.evaluate(env, strategy, episodes=ROUNDS // 2, seed=SEED + 1)
    edge, low, high = (-100 * x for x in (estimate.value, estimate.high, estimate.low))
    print(f"{name:10}{edge:7.3f} ({low:.3f} to {high:.3f})")

Path("figures").mkdir(exist_ok=True)
ax = mcx.plot.casino_strategy(policy, reference=published)
ax.figure.savefig("figures/casino_blackjack.png")
