"""A policy that is a small neural network over the numbers of a state."""

import copy
import os
from collections.abc import Hashable
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcx._core.network import Network, RecordSimulator
from mcx.common.types import BoolArray, FloatArray, Labels
from mcx.common.validation import find_first
from mcx.mdp.compiled_simulator import CompiledSimulator
from mcx.policies.base_strategy import Mask, Strategy
from mcx.policies.policy import Policy
lazy from mcx.policies.checkpoint.serialization import write_network


@final
class NetworkPolicy(Strategy):
    """Chooses the legal action with the largest output of a ReLU network. `train` creates it.

    It is a strategy wherever states are tuples of as many numbers, or single numbers.

    Attributes
    ----------
    actions : tuple
        The labels of the actions.
    needs_mask : bool
        Whether it was trained with `is_legal`. Its output for an illegal action is meaningless.
    """

    def __init__(self, network: Network, actions: Labels, needs_mask: bool) -> None:
        self._network = network
        self._actions = tuple(actions)
        self.needs_mask = needs_mask
        self._simulator: CompiledSimulator | None = None  # whose `is_legal` is the default mask

    @property
    def actions(self) -> tuple[Hashable, ...]:
        assert isinstance(self._actions, tuple)
        return self._actions

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        """The number of units in each hidden layer."""
        return self._network.sizes[1:-1]

    def best_action(self, state: ArrayLike, mask: ArrayLike | None = None) -> Any:
        """Return the action for one state. See `best_actions`."""
        return self.actions[self._find_indices([state], None if mask is None else [mask])[0]]

    def best_actions(self, states: ArrayLike, mask: ArrayLike | None = None) -> NDArray[Any]:
        """Return the action for each row of `states`.

        Parameters
        ----------
        states : array_like, shape (state_count, field_count)
            Finite numbers.
        mask : array_like of bool, shape (state_count, action_count), optional
            True where an action is legal. By default the `is_legal` of the training simulator
            decides, unless it reads memory or the policy was loaded from a file.

        Raises
        ------
        ValueError
            If an argument is invalid, or `needs_mask` is true and there is no default mask.
        """
        labels = np.fromiter(self.actions, object)
        if {*map(type, self.actions)} in ({int}, {float}, {str}):
            labels = np.array(self.actions)
        return np.asarray(labels[self._find_indices(states, mask)])

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        own_columns = {action: column for column, action in enumerate(self.actions)}
        if not own_columns.keys() >= set(actions):
            raise ValueError(f"{self!r} has other actions than {list(actions)!r:.200}")
        columns = np.array([own_columns[action] for action in actions], np.intp)
        own_mask = None
        if mask is not None or (self.needs_mask and self._simulator is None):
            own_mask = np.zeros((len(states), len(self.actions)), bool)
            own_mask[:, columns] = True if mask is None else mask
        return np.array(self._find_indices(states, own_mask)[:, None] == columns, np.float64)

    def to_arrays(self) -> dict[str, Any]:
        """Return copies of "offsets", "scales", "weights" and "biases", and the "actions".

        The input is ``x = (state - offsets) / scales``. Each layer computes ``x @ weights[k] +
        biases[k]``, with a ReLU unless it is the last. The largest legal output is the action.
        """
        network = copy.copy(self._network)
        layers = network.split_layers(network.parameters)
        return {
            "offsets": network.offsets,
            "scales": network.scales,
            "weights": [layer[:-1] for layer in layers],
            "biases": [layer[-1] for layer in layers],
            "actions": self.actions,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, as `Policy.save` does."""
        write_network(path, self)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> NetworkPolicy:
        """Return `Policy.load(path)`. Raise ValueError if that is a table."""
        if not isinstance(policy := Policy.load(path), cls):
            raise ValueError(f"{os.fspath(path)} holds a table, not a network; use Policy.load")
        return policy

    def _adopt_masks(self, simulator: CompiledSimulator) -> None:
        """Record that the network is trained with the `is_legal` of `simulator`, if it has one."""
        self.needs_mask = bool(simulator.is_legal)
        is_portable = simulator.rebuild is not None and not simulator.legality_uses_memory
        self._simulator = simulator if self.needs_mask and is_portable else None

    def _check_simulator(self, simulator: CompiledSimulator) -> None:
        """Raise ValueError unless the network has the fields and the actions of `simulator`."""
        assert simulator.layout is not None
        field_count = len(simulator.layout.field_types)
        if (self._network.sizes[0], self.actions) != (field_count, tuple(simulator.actions)):
            raise ValueError(
                f"{self!r} with actions={self.actions!r:.200} does not fit a simulator with "
                f"{field_count} fields and actions={simulator.actions!r:.200}"
            )

    def _find_indices(self, states: Any, mask: Any) -> NDArray[np.int32]:
        rows = self._convert_states(states)
        if mask is None and not self.needs_mask:
            return self._network.find_best_actions(rows, None)
        legal = self._read_masks(rows) if mask is None else np.asarray(mask)
        shape = len(rows), len(self.actions)
        if legal.shape != shape or not (legal.dtype == bool or np.isin(legal, [0, 1]).all()):
            raise ValueError(f"mask must be flags of shape {shape}, got {legal!r:.200}")
        legal = np.ascontiguousarray(legal, bool)
        if (row := find_first(~legal.any(axis=1))) is not None:
            raise ValueError(f"mask allows no action in the state {rows[row].tolist()}")
        return self._network.find_best_actions(rows, legal.view(np.uint8))

    def _convert_states(self, states: Any) -> FloatArray:
        field_count = self._network.sizes[0]
        requirement = f"each state must have {field_count} finite numbers"
        try:
            rows = np.asarray(states)
            rows = np.array(rows.tolist()) if rows.dtype == object else rows
            rows = rows.astype(np.float64, "C", "same_kind", copy=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{requirement}, got the states {states!r:.200}") from error
        if rows.ndim == 1 and (field_count == 1 or not len(rows)):
            rows = rows.reshape(-1, field_count)
        if rows.shape[1:] != (field_count,):
            raise ValueError(f"{requirement}, got the states {states!r:.200}")
        if (row := find_first(~np.isfinite(rows).all(axis=1))) is not None:
            raise ValueError(f"{requirement}, got {rows[row].tolist()} at index {row}")
        return rows

    def _read_masks(self, rows: FloatArray) -> BoolArray:
        if self._simulator is None or self._simulator.layout is None:
            raise ValueError(
                "this policy was trained with is_legal, which it cannot call here: pass mask=, "
                "with True for each legal action"
            )
        if shape := self._simulator.layout.shape:
            is_outside = (rows < 0) | (rows >= shape) | (rows % 1 != 0)
            if (row := find_first(is_outside.any(axis=1))) is not None:
                raise ValueError(f"the state {rows[row].tolist()} is outside states={shape}")
        return RecordSimulator(self._simulator).read_masks(rows)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        field_count, *_, action_count = self._network.sizes
        return (
            f"NetworkPolicy({field_count} fields, hidden_sizes={self.hidden_sizes}, "
            f"{action_count} actions)"
        )
