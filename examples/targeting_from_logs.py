"""Which customers should get which offer? From the log of a trial to a printed decision tree."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import mcx

COVARIATES = ["age", "months_inactive", "past_spend", "channel"]
OFFERS = np.array(["nothing", "discount", "free shipping"])


def write_trial(path: Path, customer_count: int) -> None:
    """A discount wins back inactive customers, and free shipping moves the active ones online."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, customer_count),
            "months_inactive": rng.integers(12, size=customer_count),
            "past_spend": rng.lognormal(5, 1, customer_count).round(2),
            "channel": rng.choice(["web", "store", "phone"], customer_count),
            "offer": rng.choice(OFFERS, customer_count),
            "probability": 1 / len(OFFERS),
        }
    )
    active_offers = np.where(frame.channel == "web", "free shipping", "nothing")
    best_offers = np.where(frame.months_inactive > 5, "discount", active_offers)
    rates = 0.05 + 0.02 * np.log1p(frame.past_spend) + 0.08 * (frame.offer == best_offers)
    frame["bought"] = rng.random(customer_count) < rates
    frame["age"] = frame.age.mask(rng.random(customer_count) < 0.1)  # not every customer gave it
    frame.to_csv(path, index=False)


with tempfile.TemporaryDirectory() as directory:
    write_trial(path := Path(directory, "trial.csv"), 40_000)
    log = mcx.read_episodes(path, episode=None, state=COVARIATES, action="offer", reward="bought")

result = mcx.improve_policy(log, return_range=(0, 1), max_depth=2, seed=0)
print(result)
print("A new customer gets:", result.strategy.action((None, 2, 80.0, "web")))
