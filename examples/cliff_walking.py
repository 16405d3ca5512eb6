"""Sutton and Barto's Example 6.6: Sarsa and Q-learning on the cliff, beside Monte Carlo control."""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import mcx

SEED = 0
RUN_COUNT = 20 if "--quick" in sys.argv else 200
ENV = "CliffWalking-v1"
EPISODES = 500
MAX_STEPS = 1000  # a Monte Carlo learner cannot leave a loop until its episode ends
CHECKPOINTS = np.arange(10, EPISODES + 1, 10)

learners = {
    "Sarsa": mcx.Sarsa(alpha=0.5),
    "Q-learning": mcx.QLearning(alpha=0.5),
    "Monte Carlo": mcx.MonteCarlo(alpha=0.1, truncation="terminal"),
}
runs = mcx.train_many(
    ENV,
    {name: {"learner": learner} for name, learner in learners.items()},
    runs=RUN_COUNT,
    seed=SEED,
    episodes=EPISODES,
    epsilon=0.1,
    max_steps=MAX_STEPS,
    checkpoints=CHECKPOINTS,
)
curves = {name: np.array([run.history.mean_return for run in runs[name]]) for name in runs}

print(f"Return over {RUN_COUNT} runs: the mean while exploring, and the greedy policy's median")
print(f"{'':12}{'last 100 episodes':>20}{'greedy':>10}")
typical_policies = {}
for name, curve in curves.items():
    values = [mcx.exact_value(ENV, run.policy, max_steps=MAX_STEPS) for run in runs[name]]
    median_index = np.argsort(values)[RUN_COUNT // 2]
    typical_policies[name] = runs[name][median_index].policy
    print(f"{name:12}{curve[:, -10:].mean():20.1f}{values[median_index]:10.0f}")

figure, axes = pyplot.subplot_mosaic(
    [["curves", name] for name in learners], figsize=(12, 6), layout="constrained"
)
mcx.plot.learning_curves(CHECKPOINTS, curves, axes["curves"]).set(
    ylabel="Return of an episode, while exploring", ylim=(-300, 0)
)
for name, policy in typical_policies.items():
    mcx.plot.grid_policy(policy, ENV, axes[name]).set_title(name)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/cliff_walking.png")
