"""Sutton and Barto's Example 5.4 and Figure 5.3: one Blackjack state, evaluated off-policy."""

import sys
from pathlib import Path

import numpy as np

import mcx

SEED = 0
RUN_COUNT = 20 if "--quick" in sys.argv else 100
START = (13, 2, True, False)  # soft 13 against a 2
CHECKPOINTS = np.unique(np.logspace(0, 4, 33).round().astype(int))

env = mcx.envs.Blackjack(start=START)
stick_on_20 = mcx.Deterministic(lambda state: int(state[0] < 20))
true_value = mcx.exact_value(env, stick_on_20)

estimates = {
    sampling: mcx.learning_curves(
        env,
        mcx.OffPolicyPrediction(1.0, stick_on_20, mcx.Uniform(), sampling=sampling),
        lambda run: run.learner.value(START),
        at=CHECKPOINTS,
        runs=RUN_COUNT,
        seed=SEED,
    )
    for sampling in ("ordinary", "weighted")
}

printed = np.isin(CHECKPOINTS, 10 ** np.arange(5))
print(f"The exact value is {true_value:.6f}. Mean squared error over {RUN_COUNT} runs:")
print(f"{'games':10}" + "".join(f"{games:10,}" for games in CHECKPOINTS[printed]))
for sampling, values in estimates.items():
    errors = np.mean((values[:, printed] - true_value) ** 2, axis=0)
    print(f"{sampling:10}" + "".join(f"{error:10.4f}" for error in errors))

ax = mcx.plot.errors(CHECKPOINTS, estimates, true_value)
ax.set_title("Importance sampling on soft 13 against a 2")
Path("figures").mkdir(exist_ok=True)
ax.figure.savefig("figures/figure_5_3.png")
