"""The player's edge at each Hi-Lo true count, and the counts at which the best action changes."""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import mcx

SEED = 0
ROUNDS = 20_000_000 if "--quick" in sys.argv else 200_000_000
COUNTS = np.arange(-5, 6)
STAND, HIT, DOUBLE, SPLIT = range(4)
# Schlesinger's indices: (hard total, upcard, action) -> the true count from which to take it.
PUBLISHED_INDICES = {
    (16, 10, STAND): 0, (15, 10, STAND): 4, (16, 9, STAND): 5, (13, 2, STAND): -1,
    (13, 3, STAND): -2, (12, 2, STAND): 3, (12, 3, STAND): 2, (12, 4, STAND): 0,
    (12, 5, STAND): -2, (12, 6, STAND): -1, (11, 1, DOUBLE): 1, (10, 10, DOUBLE): 4,
    (10, 1, DOUBLE): 4, (9, 2, DOUBLE): 1, (9, 7, DOUBLE): 3, (20, 5, SPLIT): 5, (20, 6, SPLIT): 4,
}  # fmt: skip

# A bet depends on the count before the deal. Average the value of basic strategy's first action.
env = mcx.envs.CasinoBlackjack(count="deal")
basic = env.get_basic_strategy()
values = mcx.train(env, mcx.MonteCarlo(), behaviour=basic, episodes=ROUNDS, seed=SEED).policy
payoffs, rounds = np.zeros((2, len(COUNTS)))
for state in values.states():
    total, _, _, _, can_double, _, split_card, _, _, count = state
    if (can_double or total == 21) and not split_card:
        for action in range(4):
            if visits := values.visits(state, action):
                payoffs[count + 5] += visits * values.value(state, action)
                rounds[count + 5] += visits
edges = 100 * payoffs / rounds
print(f"{'true count':16}", *(f"{count:+6}" for count in COUNTS))
print(f"{'% of rounds':16}", *(f"{share:6.1f}" for share in 100 * rounds / rounds.sum()))
print(f"{'player edge, %':16}", *(f"{edge:6.2f}" for edge in edges))


def explore_first_action(state, action):
    """Return the probability of `action`: uniform at the first decision, then basic strategy."""
    _, _, _, pair, can_double, _, split_card, *_ = state
    if split_card or not can_double:
        return basic.probability(state, action)
    legal = [STAND, HIT, DOUBLE, SPLIT] if pair else [STAND, HIT, DOUBLE]
    return (action in legal) / len(legal)


def estimate_index(policy, total, upcard, action):
    """Return the root of a line fitted to the advantage of `action` as a function of the count."""
    pair, other = (10, STAND) if action == SPLIT else (0, HIT)
    counts = COUNTS[1:-1]  # the outermost counts include all those beyond them
    states = [(total, upcard, False, pair, True, False, 0, 0, 0, int(count)) for count in counts]
    advantages = [policy.value(s, action) - policy.value(s, other) for s in states]
    variances = np.array([sum(1 / policy.visits(s, a) for a in (action, other)) for s in states])
    midpoints = counts + np.sign(counts) / 2  # the count is rounded toward zero
    slope, intercept = np.polyfit(midpoints, advantages, 1, w=variances**-0.5)
    return -intercept / slope


# An action depends on every card seen so far.
env = mcx.envs.CasinoBlackjack(count=True)
policy = mcx.train(
    env, mcx.MonteCarlo(), behaviour=explore_first_action, episodes=ROUNDS, seed=SEED, progress=True
).policy
print(f"\n{'Hi-Lo index':20}{'learnt':>8}{'published':>11}")
learnt_indices = {}
for (total, upcard, action), published in PUBLISHED_INDICES.items():
    name = ["stand", "hit", "double", "split"][action]
    label = f"{name} {total} v {'A' if upcard == 1 else upcard}"
    learnt_indices[label] = estimate_index(policy, total, upcard, action)
    print(f"{label:20}{learnt_indices[label]:+8.1f}{published:+11}")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.8), layout="constrained")
left.bar(COUNTS, edges, color=np.where(edges > 0, "tab:green", "tab:red"))
left.set(xticks=COUNTS, xlabel="True count before the deal", ylabel="Player's edge, %")
labels = list(learnt_indices)
right.scatter(list(PUBLISHED_INDICES.values()), labels, s=90, c="lightgrey", label="published")
right.scatter(list(learnt_indices.values()), labels, s=20, label="learnt")
right.set(xlabel="True count from which to take the action", xlim=(-4, 7))
right.invert_yaxis()
right.legend()
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/card_counting.png")
