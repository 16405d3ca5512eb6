"""A finite task whose state may be hidden, with exact values that use none of mcx's solvers."""

import itertools
from bisect import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit
from scipy import sparse
from scipy.sparse.linalg import spsolve

import mcx

CONVERGENCE_TOLERANCE = 1e-11
MAX_ENUMERATED_POLICIES = 1024
RANDOM_SEARCH_STARTS = 3
AVERAGING_DISCOUNT = 1 - 1e-9  # its normalised values are the gains, also with several chains
GAIN_TOLERANCE = 1e-8

OUTCOME = np.dtype(
    [
        ("probability", float),
        ("next_state", np.int32),
        ("reward", float),
        ("is_last", bool),
        ("duration", float),
    ]
)


@dataclass(frozen=True)
class ExactTask:
    """The objective is discounted if `gamma` is set, and otherwise the return of an episode."""

    outcomes: np.ndarray  # of OUTCOME, [state, action, outcome]
    start: np.ndarray  # a probability for each state
    observations: np.ndarray | None = None  # by state; None if the state is observed
    time_limit: int | None = None
    gamma: float | None = None
    reward_offset: float = 0.0  # in the environments only, so it must not change any regret
    ends_by_truncation: bool = False  # step() reports a last step as truncated

    @classmethod
    def tabulate(
        cls,
        list_outcomes: Callable[[Any, int], Iterable[tuple[Any, ...]]],
        states: Iterable[Any],
        action_count: int,
        starts: Iterable[Any],
        observe: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> Self:
        """An outcome is (weight, next state, reward, is last[, duration]). Starts are uniform."""
        indices = {state: index for index, state in enumerate(states)}
        rows = [
            [(p, indices[state], *rest, 1.0)[: len(OUTCOME)] for p, state, *rest in outcomes]
            for outcomes in itertools.starmap(
                list_outcomes, itertools.product(indices, range(action_count))
            )
        ]
        outcomes = np.zeros((len(rows), max(map(len, rows))), OUTCOME)
        for index, row in enumerate(rows):
            outcomes[index, : len(row)] = row
        outcomes["probability"] /= outcomes["probability"].sum(axis=1, keepdims=True)
        start = np.bincount([indices[state] for state in starts], minlength=len(indices))
        if observe is not None:
            labels = np.array([observe(state) for state in indices])
            options["observations"] = np.unique(labels, axis=0, return_inverse=True)[1]
        return cls(outcomes.reshape(len(indices), action_count, -1), start / start.sum(), **options)

    @property
    def state_count(self) -> int:
        return self.outcomes.shape[0]

    @property
    def action_count(self) -> int:
        return self.outcomes.shape[1]

    @cached_property
    def observation_of(self) -> np.ndarray:
        return np.arange(self.state_count) if self.observations is None else self.observations

    @cached_property
    def observation_count(self) -> int:
        return int(self.observation_of.max()) + 1

    def make_env(self, is_native: bool) -> gymnasium.Env:
        """Return a table if `is_native` and the state is observed, and otherwise a plain Env."""
        if not is_native or self.observations is not None:
            return self._apply_time_limit(SampledEnv(self))
        table = [
            [
                [(p, state, r + self.reward_offset, last) for p, state, r, last, _ in row if p]
                for row in rows
            ]
            for rows in self.outcomes.tolist()
        ]
        return self._apply_time_limit(mcx.envs.TabularEnv(table, self.start.tolist()))

    def make_simulator(self) -> gymnasium.Env:
        """Return a Numba simulator of the observed state, which gives mcx no table."""
        start_thresholds = compute_thresholds(self.start)
        thresholds = compute_thresholds(self.outcomes["probability"])
        next_states, rewards, is_last, durations = (
            self.outcomes[name].copy() for name in OUTCOME.names[1:]
        )

        def reset(rng):
            return np.searchsorted(start_thresholds, rng.random(), side="right")

        def step(state, action, rng):
            draw = rng.random()
            outcome = 0
            while draw >= thresholds[state, action, outcome]:
                outcome += 1
            index = state, action, outcome
            return next_states[index], rewards[index], is_last[index], durations[index]

        env = mcx.envs.Simulator(reset, step, states=self.state_count, actions=self.action_count)
        return self._apply_time_limit(env)

    def _apply_time_limit(self, env: gymnasium.Env) -> gymnasium.Env:
        return env if self.time_limit is None else TimeLimit(env, self.time_limit)

    @cached_property
    def transitions(self) -> sparse.csr_array:
        """[state * action_count + action, next state], without the last steps."""
        outcomes = self.outcomes.reshape(self.state_count * self.action_count, -1)
        probabilities = outcomes["probability"] * ~outcomes["is_last"]
        pairs, columns = probabilities.nonzero()
        entries = probabilities[pairs, columns], (pairs, outcomes["next_state"][pairs, columns])
        return sparse.csr_array(entries, shape=(len(outcomes), self.state_count))

    def compute_means(self, field: str) -> np.ndarray:
        """Return the mean of a field of the outcomes, [state, action]."""
        return (self.outcomes["probability"] * self.outcomes[field]).sum(axis=2)

    def read_probabilities(self, policy: mcx.Policy) -> np.ndarray:
        """Return the greedy policy as [observation, action]; it is uniform where none is learnt."""
        rows = np.vstack([np.eye(self.action_count), np.full(self.action_count, 1.0)])
        actions = map(policy.best_action, range(self.observation_count))
        rows = rows[[-1 if action is None else action for action in actions]]
        return rows / rows.sum(axis=1, keepdims=True)

    def _iterate_values(self, reduce_actions: Callable[..., np.ndarray], width: int) -> np.ndarray:
        """Return `width` start values. `reduce_actions` maps Q, [state, action, width], to V."""
        rewards = self.compute_means("reward")[:, :, None]
        values = np.zeros((self.state_count, width))
        is_limited = self.gamma is None and self.time_limit is not None
        for _ in range(self.time_limit) if is_limited else itertools.count():
            next_values = (self.transitions @ values).reshape(-1, self.action_count, width)
            previous, values = values, reduce_actions(rewards + (self.gamma or 1) * next_values)
            if np.abs(values - previous).max() < CONVERGENCE_TOLERANCE:
                break
        return self.start @ values

    def compute_value(self, policy: mcx.Policy) -> float:
        probabilities = self.read_probabilities(policy)[self.observation_of, :, None]
        return self._iterate_values(lambda q: (probabilities * q).sum(axis=1), 1).item()

    def compute_deterministic_values(self, policies: np.ndarray) -> np.ndarray:
        """Return the value of each row of `policies`, which has an action for each observation."""
        actions = policies.T[self.observation_of, None, :]
        return self._iterate_values(
            lambda q: np.take_along_axis(q, actions, 1)[:, 0], len(policies)
        )

    @cached_property
    def constant_policies(self) -> np.ndarray:
        return np.repeat(np.arange(self.action_count)[:, None], self.observation_count, axis=1)

    @cached_property
    def best_actions(self) -> np.ndarray:
        """The best policy of the observations: by enumeration, or else the best local optimum."""
        shape = (self.action_count,) * self.observation_count
        if self.action_count**self.observation_count <= MAX_ENUMERATED_POLICIES:
            policies = np.array(list(np.ndindex(shape)))
        else:
            rng = np.random.default_rng(0)
            starts = rng.integers(self.action_count, size=(RANDOM_SEARCH_STARTS, len(shape)))
            policies = np.array(list(map(self._search_locally, [*self.constant_policies, *starts])))
        return policies[self.compute_deterministic_values(policies).argmax()]

    def _search_locally(self, actions: np.ndarray) -> np.ndarray:
        observations, changes = np.indices((len(actions), self.action_count)).reshape(2, -1)
        while True:
            neighbours = np.tile(actions, (len(changes), 1))
            neighbours[np.arange(len(changes)), observations] = changes
            values = self.compute_deterministic_values(neighbours)
            if values.max() <= values[actions[0]] + CONVERGENCE_TOLERANCE:
                return actions
            actions = neighbours[values.argmax()]

    @cached_property
    def optimum(self) -> float:
        """With hidden state, the value of `best_actions`. Otherwise actions may depend on time."""
        if self.observations is None:
            return self._iterate_values(lambda q: q.max(axis=1), 1).item()
        return self.compute_deterministic_values(self.best_actions[None]).item()

    @cached_property
    def regret_scale(self) -> float:
        """The scale of a regret: that of the worst constant action, capped near `optimum`."""
        regret = self.optimum - self.compute_deterministic_values(self.constant_policies).min()
        return float(np.clip(abs(self.optimum), regret / 10, regret))

    def compute_optimal_gain(self) -> float:
        """Run relative value iteration on Schweitzer's transformation to unit durations."""
        durations = self.compute_means("duration")
        rates = self.compute_means("reward") / durations
        step_sizes = 0.9 * durations.min() / durations  # below 1, so that no chain is periodic
        values = np.zeros(self.state_count)
        while True:
            drift = (self.transitions @ values).reshape(rates.shape) - values[:, None]
            gains = (rates + step_sizes * drift).max(axis=1)
            if np.ptp(gains) < GAIN_TOLERANCE:
                return gains.mean()
            values += gains - gains[0]

    def compute_gain(self, policy: mcx.Policy) -> float:
        """Return the long-run reward per unit of time, in a task that never ends."""
        probabilities = self.read_probabilities(policy)
        chain = sparse.block_diag(list(probabilities[:, None]), "csr") @ self.transitions
        system = sparse.eye_array(self.state_count) - AVERAGING_DISCOUNT * chain
        occupancy = spsolve(system.T.tocsc(), self.start)[:, None] * probabilities
        reward, duration = (
            (occupancy * self.compute_means(field)).sum() for field in ("reward", "duration")
        )
        return reward / duration


def compute_thresholds(probabilities: np.ndarray) -> np.ndarray:
    """Return cumulative probabilities along the last axis, which end at exactly 1."""
    sums = probabilities.cumsum(axis=-1)
    return sums / sums[..., -1:]


class SampledEnv(gymnasium.Env):
    """Samples a task through step(), and shows only the observation of its state."""

    def __init__(self, task: ExactTask) -> None:
        self.observation_space = Discrete(task.observation_count)
        self.action_space = Discrete(task.action_count)
        self.start_thresholds = compute_thresholds(task.start).tolist()
        self.thresholds = compute_thresholds(task.outcomes["probability"]).tolist()
        self.outcomes = task.outcomes.tolist()
        self.observation_of = task.observation_of.tolist()
        self.reward_offset = task.reward_offset
        self.truncates = task.ends_by_truncation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = bisect(self.start_thresholds, self.np_random.random())
        return self.observation_of[self.state], {}

    def step(self, action):
        index = bisect(self.thresholds[self.state][action], self.np_random.random())
        _, self.state, reward, is_last, _ = self.outcomes[self.state][action][index]
        terminated = is_last and not self.truncates
        truncated = is_last and self.truncates
        observation = self.observation_of[self.state]
        return observation, reward + self.reward_offset, terminated, truncated, {}
