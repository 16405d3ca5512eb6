"""The five importance sampling estimators, on 20-step episodes with a reward at every step.

At gamma 0.5 the first few rewards make most of the return, yet ordinary and weighted sampling
multiply it by the ratios of all 20 actions (Sutton and Barto, Sections 5.8 and 5.9).
"""

import sys
from pathlib import Path

import numpy as np

import mcx

SEED = 0
RUN_COUNT = 20 if "--quick" in sys.argv else 100
GAMMA = 0.5
CHECKPOINTS = np.logspace(1, 3, 13).round().astype(int)
SAMPLINGS = [
    "ordinary",
    "weighted",
    "discounting_aware_ordinary",
    "discounting_aware_weighted",
    "per_decision",
]

env = mcx.envs.FixedLength(steps=20)
target = np.tile([0.9, 0.1], (20, 1))
true_value = mcx.exact_value(env, target, gamma=GAMMA)

estimates = {
    sampling: mcx.learning_curves(
        env,
        mcx.OffPolicyPrediction(GAMMA, target, mcx.Uniform(), sampling=sampling),
        lambda run: run.learner.value(0),
        at=CHECKPOINTS,
        runs=RUN_COUNT,
        seed=SEED,
    )
    for sampling in SAMPLINGS
}

printed = np.isin(CHECKPOINTS, [10, 100, 1000])
print(f"The exact value is {true_value:.6f}. Mean squared error over {RUN_COUNT} runs:")
print(f"{'episodes':28}" + "".join(f"{episodes:10,}" for episodes in CHECKPOINTS[printed]))
for sampling, values in estimates.items():
    errors = np.mean((values[:, printed] - true_value) ** 2, axis=0)
    print(f"{sampling:28}" + "".join(f"{error:10.4f}" for error in errors))

ax = mcx.plot.errors(CHECKPOINTS, estimates, true_value)
ax.set_title("Five importance sampling estimators on 20-step episodes")
Path("figures").mkdir(exist_ok=True)
ax.figure.savefig("figures/five_samplings.png")
