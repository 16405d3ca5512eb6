"""Sutton and Barto's Example 5.5 and Figure 5.4: an estimate whose variance is infinite.

Always going left has value 1. Under uniform behaviour, ordinary importance sampling has infinite
variance, and its estimates still jump after millions of episodes.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import mcx

SEED = 0
DECADES = 5 if "--quick" in sys.argv else 8
CHECKPOINTS = np.unique(np.logspace(0, DECADES, 20 * DECADES + 1).round().astype(int))

always_left = mcx.Deterministic({0: 0})
estimates = {
    sampling: mcx.learning_curves(
        mcx.envs.InfiniteVariance(),
        mcx.OffPolicyPrediction(1.0, always_left, mcx.Uniform(), sampling, first_visit=True),
        lambda run: run.learner.value(0),
        at=CHECKPOINTS,
        runs=runs,
        seed=SEED,
    )
    for sampling, runs in [("ordinary", 10), ("weighted", 1)]
}

printed = np.isin(CHECKPOINTS, 10 ** np.arange(1, DECADES + 1))
print(f"{'episodes':12}" + "".join(f"{episodes:8.0e}" for episodes in CHECKPOINTS[printed]))
for sampling, values in estimates.items():
    for run_number, row in enumerate(values[:, printed], 1):
        print(f"{sampling} {run_number:<3}" + "".join(f"{value:8.3f}" for value in row))

figure, ax = pyplot.subplots(figsize=(8, 4.5), layout="constrained")
ax.semilogx(CHECKPOINTS, estimates["ordinary"].T, lw=1)
ax.axhline(1, color="black", ls="--", lw=1)
ax.set(ylim=(0, 3), xlabel="Episodes", ylabel="Estimate of the value, which is 1")
ax.set_title("Ten runs of ordinary importance sampling")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/figure_5_4.png")
