"""Gymnasium's `reset` and `step`, as single calls to a compiled simulator."""

import operator
from collections.abc import Hashable
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from mcx._core.envs import call_is_legal, call_reset, call_step
from mcx._core.rng import RandomStream
from mcx.common.labels import normalize_label
from mcx.common.limits import MAX_REWARD
from mcx.envs.base import NativeEnv
from mcx.mdp.compiled_simulator import FAILED, CompiledSimulator


class CompiledEnv(NativeEnv):
    """One stream of a simulator's episodes, with its own memory and random numbers.

    If the simulator has an `is_legal` function, each `info` holds an int8 "action_mask". If it has
    durations, the `info` of each step holds a "duration".

    Parameters
    ----------
    simulator : CompiledSimulator
        The functions that `reset` and `step` call.
    """

    def __init__(self, simulator: CompiledSimulator) -> None:
        self._simulator = simulator
        self._memory = bytearray()
        self._seed_generator: np.random.Generator | None = None
        self._state: int | None = None
        self._observation: Hashable = None
        self._action_mask: list[bool] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. A `seed` also restores the initial memory."""
        super().reset(seed=seed)
        simulator = self._simulator
        if self.np_random is not self._seed_generator:
            self._seed_generator = self.np_random
            self._random = RandomStream(self.np_random.integers(2**32, size=4).tolist())
        if seed is not None or not self._memory:
            self._memory = bytearray(simulator.initial_memory.ljust(simulator.record_bytes, b"\0"))
        self._state = None
        state = call_reset(simulator.reset, self._memory, self._random)
        if not 0 <= state < len(simulator.observations):
            simulator.raise_error("reset", None, None, state)
        return self._enter_state(state), self._create_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take `action`. A terminal step repeats the previous observation and action mask."""
        simulator, state = self._simulator, self._state
        if state is None:
            raise ResetNeeded("call reset() to start an episode before step()")
        index = self._get_action_index(action)
        if self._action_mask and not self._action_mask[index]:
            raise ValueError(f"action {action!r} is not legal in state {self._observation!r}")
        self._state = None
        result, reward, terminated, duration = call_step(
            simulator.step, state, index, self._memory, self._random
        )
        is_valid = result != FAILED if terminated else 0 <= result < len(simulator.observations)
        if not (is_valid and abs(reward) <= MAX_REWARD and 0 <= duration <= MAX_REWARD):
            simulator.raise_error(
                "step", state, index, result, reward, duration, label=self._observation
            )
        observation = self._observation if terminated else self._enter_state(result)
        info = self._create_info()
        if simulator.has_durations:
            info["duration"] = duration
        return observation, reward, terminated, False, info

    @cached_property
    def _action_indices(self) -> dict[Hashable, int]:
        """The index of each action label. Indices are accepted too, unless a label is a number."""
        labels = self._simulator.actions
        indices: dict[Hashable, int] = {label: index for index, label in enumerate(labels)}
        if not any(isinstance(label, Integral | float) for label in labels):
            indices |= {index: index for index in range(len(labels))}
        return indices

    def _get_action_index(self, action: Any) -> int:
        labels = self._simulator.actions
        try:
            if isinstance(labels, range):
                return labels.index(operator.index(action))
            return self._action_indices[normalize_label(action)]
        except KeyError, TypeError, ValueError:
            raise ValueError(f"action must be in {labels!r}, got {action!r}") from None

    def _enter_state(self, state: int) -> Hashable:
        """Make `state` the current state, update the action mask and return the observation."""
        simulator = self._simulator
        label = self._observation = simulator.read_observation(state, self._memory)
        if simulator.is_legal:
            self._action_mask = []
            for action in range(len(simulator.actions)):
                result = call_is_legal(simulator.is_legal, state, action, self._memory)
                if result < 0:
                    simulator.raise_error("is_legal", state, action, result, label=label)
                self._action_mask.append(result > 0)
            if not any(self._action_mask):
                simulator.raise_error("is_legal", state, None, 0, label=label)
        self._state = state
        return label

    def _create_info(self) -> dict[str, Any]:
        return {"action_mask": np.array(self._action_mask, np.int8)} if self._action_mask else {}
