"""Base classes of the environments that the native engine can run."""

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from mcx.envs.spaces import find_action_index, make_space
from mcx.mdp.compiled_simulator import CompiledSimulator
from mcx.mdp.finite_mdp import FiniteMDP, TransitionTable


class NativeEnv(gymnasium.Env[Any, Any]):
    """An environment that the native engine can run from its table or its compiled simulator.

    A subclass that overrides one of its methods, such as step or reset, is run through step().
    """

    model: FiniteMDP | None = None
    simulator: CompiledSimulator | None = None


class TableEnv(NativeEnv):
    """An environment whose reset and step sample from the arrays of its model."""

    model: FiniteMDP

    def __init__(self, transitions: TransitionTable, model: FiniteMDP | None = None) -> None:
        self.model = model or transitions.to_model()
        self.observation_space = make_space(transitions.states)
        self.action_space = make_space(transitions.actions)
        self._next_states = transitions.next_state
        self._table_action_space = self.action_space
        self._has_illegal_actions = not self.model.legal.all()
        self._state: int | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Sample a start state, and return (observation, info) as Gymnasium specifies."""
        super().reset(seed=seed)
        return self._enter_state(self._sample_index(self._start_cdf))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Sample an outcome of `action` as Gymnasium specifies. Raise ValueError if illegal."""
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        model = self.model
        action_index = find_action_index(self._table_action_space, action)
        if action_index is None or not model.legal[self._state, action_index]:
            raise ValueError(f"state {model.observations[self._state]!r} has no action {action!r}")
        pair = self._state * len(model.actions) + action_index
        outcome, end = model.offsets[pair : pair + 2].tolist()
        if end - outcome > 1:
            outcome += self._sample_index(model.probability[outcome:end].cumsum())
        observation, info = self._enter_state(self._next_states.item(outcome))
        terminated = model.next_state.item(outcome) < 0
        return observation, model.reward.item(outcome), terminated, False, info

    @cached_property
    def _start_cdf(self) -> NDArray[np.float64]:
        return self.model.start.cumsum()

    def _sample_index(self, cdf: NDArray[np.float64]) -> int:
        return int(cdf.searchsorted(self.np_random.random() * cdf[-1], side="right"))

    def _enter_state(self, state: int) -> tuple[Any, dict[str, Any]]:
        self._state = state
        info = (
            {"action_mask": self.model.legal[state].astype(np.int8)}
            if self._has_illegal_actions
            else {}
        )
        return self.model.observations[state], info
