"""A simulator with a known optimum, and the measurement of a policy's gap to that optimum."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from grid_model import GridModel
from gymnasium.wrappers import TimeLimit
from numba import njit
from scipy.special import ndtri

import mcx

EVALUATION_SEED = 1_000_003  # differs from every training seed
NEGLIGIBLE_DISCOUNT = 1e-7


@dataclass(frozen=True, kw_only=True)
class SimulatorTask:
    reset: Callable
    step: Callable
    actions: int | tuple[str, ...]
    is_legal: Callable | None = None
    memory: np.ndarray | None = None
    time_limit: int | None = None
    objective: str = "total"
    gamma: float | None = None
    state_shape: tuple[int, ...] | None = None  # for make_env(declares_states=True)
    optimum: float
    source: str  # of `optimum`
    heuristic_name: str
    heuristic: Callable  # from a state to an action index, like `optimal_rule`
    optimal_rule: Callable | None = None
    model: GridModel | None = None
    sample_size: int = 1_000_000  # episodes, or steps if `objective` is "average"

    @property
    def action_labels(self) -> range | tuple[str, ...]:
        return range(self.actions) if isinstance(self.actions, int) else self.actions

    @property
    def objective_options(self) -> dict[str, Any]:
        """The keyword arguments that state the objective to `train` and `evaluate`."""
        return {"objective": self.objective, "gamma": self.gamma}

    def make_env(self, declares_states: bool = False) -> gymnasium.Env:
        options = {"states": self.state_shape} if declares_states else {}
        env = mcx.envs.Simulator(
            self.reset,
            self.step,
            actions=self.actions,
            is_legal=self.is_legal,
            memory=self.memory,
            **options,
        )
        return env if self.time_limit is None else TimeLimit(env, self.time_limit)

    def make_strategy(self, rule: Callable) -> mcx.Deterministic:
        """Return the strategy of a `rule` that returns action indices."""
        if isinstance(self.actions, int):
            return mcx.Deterministic(rule)
        labels = self.actions
        compiled_rule = njit(rule)
        return mcx.Deterministic(lambda state: labels[compiled_rule(state)])

    def evaluate_many(self, strategies: dict[str, Any], declares_states: bool = False):
        """Evaluate `strategies` on common random numbers, with `sample_size`."""
        options = {"total_steps" if self.objective == "average" else "episodes": self.sample_size}
        if self.gamma is not None:
            options["max_steps"] = int(np.log(NEGLIGIBLE_DISCOUNT) / np.log(self.gamma))
        env = self.make_env(declares_states)
        return mcx.evaluate_many(
            env, strategies, seed=EVALUATION_SEED, **self.objective_options, **options
        )

    def compute_grid_value(self, actions: np.ndarray) -> float:
        """Return the value of an action index for each state of `model`."""
        return self.model.compute_value(actions, self.objective, self.gamma or 1.0)

    def solve(self) -> tuple[float, Callable]:
        """Return the optimum and an optimal rule, from `model` if the task has one."""
        if self.model is None:
            return self.optimum, self.optimal_rule
        action_count = len(self.action_labels)
        actions = self.model.compute_best_actions(action_count, self.objective, self.gamma or 1.0)
        return self.compute_grid_value(actions), self.model.make_rule(actions)


class Gap(NamedTuple):
    fraction: float  # (optimum - value) / abs(optimum)
    standard_error: float  # of `fraction`; 0 if the value comes from a dynamic program
    value: float


def compute_standard_error(estimate: mcx.Estimate) -> float:
    """Return an upper bound, because mcx widens the normal interval."""
    return (estimate.high - estimate.low) / (2 * ndtri((1 + estimate.confidence) / 2))


def make_gap(task: SimulatorTask, value: float, standard_error: float = 0.0) -> Gap:
    scale = abs(task.optimum)
    return Gap(float((task.optimum - value) / scale), float(standard_error / scale), float(value))


def estimate_gap(task: SimulatorTask, strategy: Any, declares_states: bool = False) -> Gap:
    """Sample the gap of any strategy, paired with `task.optimal_rule` if there is one."""
    if task.optimal_rule is None:
        estimate = task.evaluate_many({"strategy": strategy}, declares_states)["strategy"]
        return make_gap(task, estimate.value, compute_standard_error(estimate))
    strategies = {"strategy": strategy, "optimal": task.make_strategy(task.optimal_rule)}
    difference = task.evaluate_many(strategies, declares_states).estimate_difference(*strategies)
    return make_gap(task, task.optimum + difference.value, compute_standard_error(difference))


def measure_gap(task: SimulatorTask, policy: Any) -> Gap:
    """Return the gap of a `NetworkPolicy`: computed on `task.model`, or else sampled."""
    model = task.model
    if model is None:
        return estimate_gap(task, policy)
    labels = np.array(task.action_labels)
    options = {"mask": model.compute_mask(len(labels))} if model.is_legal else {}
    chosen = np.asarray(policy.best_actions(np.hstack(model.columns), **options))
    order = labels.argsort()
    actions = order[np.searchsorted(labels, chosen.astype(labels.dtype), sorter=order)]
    return make_gap(task, task.compute_grid_value(actions))


def measure_heuristic_gap(task: SimulatorTask) -> Gap:
    if task.model is None:
        return estimate_gap(task, task.make_strategy(task.heuristic))
    states = zip(*(column.ravel().tolist() for column in task.model.columns), strict=True)
    actions = np.fromiter(map(task.heuristic, states), int)
    return make_gap(task, task.compute_grid_value(actions))
