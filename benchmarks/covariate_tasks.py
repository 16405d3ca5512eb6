"""Random tasks whose states are covariates, with exact expected rewards."""

from typing import NamedTuple

import numpy as np
import pandas as pd

KINDS = "rules", "linear", "sparse", "smooth", "one action", "classes", "segments", "trial"
CATEGORY_COUNT = 6
NOISE_DEVIATION = 0.2
RETURN_RANGE = {True: (0, 1), False: (-1, 2)}  # by whether the rewards are 0 or 1
LEVELS = np.array(list("abcdef"))


class Sample(NamedTuple):
    frame: pd.DataFrame  # the covariates
    means: np.ndarray  # [row, action]: the expected reward
    logger: np.ndarray  # [row, action]
    actions: np.ndarray
    rewards: np.ndarray

    @property
    def probabilities(self) -> np.ndarray:
        return self.logger[np.arange(len(self.actions)), self.actions]

    def to_log_frame(self) -> pd.DataFrame:
        columns = {"action": self.actions, "reward": self.rewards}
        return self.frame.assign(**columns, probability=self.probabilities)


def sample_actions(logger: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.multinomial(1, logger).argmax(axis=1)


class BanditTask:
    """A fifth of the covariates are categories. `kind` says how the best action depends on them."""

    def __init__(self, family: int, number: int) -> None:
        rng = np.random.default_rng([family, number])
        self.kind = KINDS[number % len(KINDS)]
        covariate_count = int(rng.choice([5, 10, 20, 60], p=[0.3, 0.3, 0.25, 0.15]))
        self.category_count = covariate_count // 5
        self.number_count = size = covariate_count - self.category_count
        self.action_count = 8 if self.kind == "classes" else int(rng.choice([2, 3, 5]))
        self.is_binary = self.kind in ("classes", "trial") or rng.random() < 0.6
        self.is_randomised = rng.random() < 0.6
        self.return_range = RETURN_RANGE[self.is_binary]
        self.amplitude = 0.025 if self.kind == "trial" else rng.choice([0.05, 0.1])
        self.slopes, self.logger_slopes = rng.normal(size=(2, size, self.action_count))
        self.levels = rng.normal(size=(CATEGORY_COUNT, self.action_count))
        self.base_slopes = rng.normal(size=size) / np.sqrt(size)
        self.thresholds = rng.normal(0, 0.5, 2)

    def compute_means(self, numbers: np.ndarray, category: np.ndarray) -> np.ndarray:
        first, second, third, fourth = numbers[:, :4].T
        linear = numbers @ self.slopes / np.sqrt(self.number_count)
        match self.kind:
            case "rules" | "trial":
                upper_leaves = 2 + (second > self.thresholds[1])
                effects = self.levels[
                    np.where(first > self.thresholds[0], upper_leaves, category < 2)
                ]
            case "linear":
                effects = linear
            case "sparse":
                effects = numbers[:, :2] @ self.slopes[:2] / 1.4
            case "smooth":
                terms = np.column_stack([np.sin(2 * first), second * third, abs(fourth) - 0.8])
                effects = terms @ self.slopes[:3] / 1.4
            case "one action":
                effects = self.levels[np.zeros_like(category)]
            case "segments":
                effects = self.levels[category]
            case _:
                labels = (linear + abs(first)[:, None] * self.levels[0] / 2).argmax(axis=1)
                return np.eye(self.action_count)[labels]
        base = 0.4 + 0.12 * np.tanh(numbers @ self.base_slopes) + 0.08 * np.sin(2 * second)
        base /= 3 if self.kind == "trial" else 1
        return (base[:, None] + self.amplitude * effects).clip(0, 1)

    def sample(self, row_count: int, rng: np.random.Generator, extra_count: int = 0) -> Sample:
        """`extra_count` irrelevant columns leave the rest of the sample unchanged."""
        numbers = rng.normal(size=(row_count, self.number_count))
        categories = rng.integers(CATEGORY_COUNT, size=(row_count, self.category_count))
        means = self.compute_means(numbers, categories[:, 0])
        logits = numbers @ self.logger_slopes / np.sqrt(self.number_count)
        weights = np.exp(logits * (not self.is_randomised))
        logger = 0.8 * weights / weights.sum(axis=1, keepdims=True) + 0.2 / self.action_count
        actions = sample_actions(logger, rng)
        rewards = means[np.arange(row_count), actions]
        if self.is_binary:
            rewards = 1.0 * (rng.random(row_count) < rewards)
        else:
            rewards = rewards + rng.normal(0, NOISE_DEVIATION, row_count).clip(-1, 1)
        numbers[:, 2] = np.exp(numbers[:, 2])  # skewed, like an amount of money
        numbers = np.hstack([numbers, rng.normal(size=(row_count, extra_count))])
        frame = pd.DataFrame(numbers).add_prefix("number_")
        frame = frame.join(pd.DataFrame(LEVELS[categories]).add_prefix("category_"))
        return Sample(frame, means, logger, actions, rewards)


class ThreeStepTask:
    """A treatment costs now, and changes the health on which the last reward depends."""

    STEP_COUNT = 3
    return_range = -1, 1

    def __init__(self, family: int, number: int) -> None:
        rng = np.random.default_rng([family, number, self.STEP_COUNT])
        self.action_count = int(rng.choice([2, 3]))
        self.shows_step = number % 2 == 0
        self.slopes = rng.normal(0, 0.35, (2, self.action_count))
        self.levels = rng.normal(0, 0.25, (CATEGORY_COUNT, self.action_count))
        self.costs = rng.uniform(0, 0.03, self.action_count)

    def compute_effects(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the change in health [row, action]."""
        terms = np.column_stack([frame.number_0, np.sign(frame.number_1)])
        return terms @ self.slopes + self.levels[np.searchsorted(LEVELS, frame.category)]

    def play(self, choose, episode_count: int, rng: np.random.Generator) -> pd.DataFrame:
        """`choose` gives the probabilities [row, action] for a frame of covariates."""
        frame = pd.DataFrame(rng.normal(size=(episode_count, 6))).add_prefix("number_")
        frame["category"] = rng.choice(LEVELS, episode_count)
        frame["health"] = rng.normal(size=episode_count)
        parts, rows = [], np.arange(episode_count)
        for step in range(self.STEP_COUNT):
            if self.shows_step:
                frame["stage"] = step
            probabilities = choose(frame)
            actions = sample_actions(probabilities, rng)
            health = 0.8 * frame.health + self.compute_effects(frame)[rows, actions]
            health += rng.normal(0, 0.5, episode_count)
            recovers = health + rng.logistic(size=episode_count) > 0
            rewards = (step == self.STEP_COUNT - 1) * recovers - self.costs[actions]
            columns = {"action": actions, "reward": rewards}
            parts.append(
                frame.assign(
                    episode=rows, step=step, **columns, probability=probabilities[rows, actions]
                )
            )
            frame = frame.assign(
                health=health, number_0=0.7 * frame.number_0 + rng.normal(0, 0.7, episode_count)
            )
        return pd.concat(parts)

    def choose_randomly(self, frame: pd.DataFrame) -> np.ndarray:
        return np.full((len(frame), self.action_count), 1 / self.action_count)

    def choose_well(self, frame: pd.DataFrame) -> np.ndarray:
        """Nearly optimal: a unit of health is worth about 0.14."""
        return np.eye(self.action_count)[
            (0.14 * self.compute_effects(frame) - self.costs).argmax(axis=1)
        ]
