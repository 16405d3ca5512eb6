"""On-policy and off-policy Monte Carlo control on slippery FrozenLake, compared with Retrace."""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import mcx

SEEDS = range(3 if "--quick" in sys.argv else 10)
EPISODES = 20_000 if "--quick" in sys.argv else 100_000
ENV, GAMMA, EPSILON = "FrozenLake-v1", 0.99, 0.4
ANNEALED = mcx.Linear(1.0, 0.05)
CHECKPOINTS = np.linspace(0, EPISODES, 51)[1:]

methods = {
    "on-policy": (mcx.MonteCarlo(GAMMA), EPSILON),
    "off-policy": (mcx.OffPolicyMonteCarlo(GAMMA), EPSILON),
    "annealed": (mcx.MonteCarlo(GAMMA), ANNEALED),
    "annealed, forgetting": (mcx.MonteCarlo(GAMMA, alpha=mcx.Forgetting()), ANNEALED),
    "Retrace": (mcx.Retrace(GAMMA), EPSILON),
}


def compute_success_rate(run):
    """Return the cumulative fraction of episodes that reached the goal, at each checkpoint."""
    episodes = run.history["episodes"]
    successes = np.cumsum(run.history["mean_return"] * np.diff(episodes, prepend=0))
    return np.interp(CHECKPOINTS, episodes, successes / episodes)


def print_row(name, policies, training_success=""):
    exploring = [mcx.exact_value(ENV, mcx.EpsilonGreedy(policy, EPSILON)) for policy in policies]
    greedy = [mcx.exact_value(ENV, policy) for policy in policies]
    print(f"{name:20}{training_success:>10}{np.mean(exploring):14.3f}{np.mean(greedy):10.3f}")


print(f"Probability of reaching the goal: mean of {len(SEEDS)} runs of {EPISODES:,} episodes")
print(f"{'':20}{'learning':>10}{f'epsilon {EPSILON}':>14}{'greedy':>10}")
curves, learnt_policies = {}, {}
for name, (learner, epsilon) in methods.items():
    runs = [mcx.train(ENV, learner, episodes=EPISODES, epsilon=epsilon, seed=s) for s in SEEDS]
    curves[name] = np.array([compute_success_rate(run) for run in runs])
    learnt_policies[name] = runs[0].policy
    print_row(name, [run.policy for run in runs], f"{curves[name][:, -1].mean():.3f}")
learnt_policies["exact optimum"] = mcx.solve(ENV, GAMMA)
print_row("exact optimum", [learnt_policies["exact optimum"]])

strategy = mcx.EpsilonGreedy(learnt_policies["on-policy"], EPSILON)
print("\nThe on-policy run's epsilon-greedy probabilities of left, down, right and up")
for state in range(16):
    if learnt_policies["on-policy"].actions(state):
        print(f"{state:5}", *(f"{strategy.probability(state, action):5.2f}" for action in range(4)))

plotted = ["on-policy", "Retrace", "exact optimum"]
figure, axes = pyplot.subplot_mosaic(
    [["curves"] * 3, plotted], figsize=(11, 7), layout="constrained"
)
mcx.plot.learning_curves(CHECKPOINTS, curves, axes["curves"]).set_ylabel(
    "Success so far, while exploring"
)
for name in plotted:
    mcx.plot.grid_policy(learnt_policies[name], ENV, axes[name]).set_title(name)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/frozen_lake.png")
