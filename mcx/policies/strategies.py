"""Strategies: the probability of each action in each state."""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from itertools import compress
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike

from mcx._core.episodes import validate_probability
from mcx._core.values import apply_epsilon_greedy, compute_epsilon_greedy_row
from mcx.common.labels import have_compatible_types, normalize_label
from mcx.common.limits import STRATEGY_SUM_TOLERANCE
from mcx.common.types import FloatArray, Labels
from mcx.common.validation import check_fraction, find_first
from mcx.mdp.action_schedule import ActionSchedule
from mcx.policies.array_strategies import ArrayStrategy, LabelledArrayStrategy
from mcx.policies.base_strategy import (
    Lookup,
    Mask,
    Strategy,
    make_missing_state_error,
    make_row_lookup,
    make_sum_error,
)
from mcx.policies.policy import Policy, parse_actions

__all__ = [
    "CallableStrategy",
    "Deterministic",
    "EpsilonGreedy",
    "Greedy",
    "Mask",
    "Strategy",
    "StrategyLike",
    "Uniform",
    "as_strategy",
    "split_schedule",
]

type ProbabilityFunction = Callable[[Any, Any], float]
type StrategyLike = Strategy | Policy | ProbabilityFunction | ArrayLike


def as_strategy(strategy: StrategyLike) -> Strategy:
    """Convert any accepted form of target or behaviour policy to a `Strategy`.

    Raises
    ------
    TypeError, ValueError
        If `strategy` has none of these forms, or holds invalid probabilities.
    """
    if isinstance(strategy, Strategy):
        return strategy
    if isinstance(strategy, Policy):
        return Greedy(strategy)
    if isinstance(strategy, type):
        raise TypeError(f"a strategy must be an instance: call {strategy.__name__}(...)")
    if callable(strategy):
        return CallableStrategy(strategy)
    if (pandas := sys.modules.get("pandas")) and isinstance(strategy, pandas.DataFrame):
        return LabelledArrayStrategy(strategy)
    if isinstance(strategy, list | tuple) or hasattr(strategy, "__array__"):
        return ArrayStrategy(strategy)
    hint = "; pass mcx.Deterministic(mapping)" if isinstance(strategy, Mapping) else ""
    for attribute in "policy", "strategy":  # of a Run or an Improvement
        if isinstance(getattr(strategy, attribute, None), Policy | Strategy):
            hint = f"; pass its .{attribute}"
    raise TypeError(
        "a strategy is a Policy, EpsilonGreedy, Uniform, Deterministic(function or mapping), a "
        "function (state, action) -> probability, an array or a DataFrame, "
        f"not {type(strategy).__name__}{hint}"
    )


def split_schedule(strategy: Strategy) -> tuple[Strategy, ActionSchedule | None]:
    """Return a stationary strategy, and the schedule that overrides it where it has a legal action.

    A time-dependent policy raises ValueError in any code that uses it without this function.
    """
    if isinstance(strategy, Greedy) and strategy.policy._schedule is not None:
        return Greedy(strategy.policy, ignores_schedule=True), strategy.policy._schedule
    return strategy, None


def check_stationary(policy: Policy) -> None:
    """Raise ValueError if `policy` is time-dependent."""
    if policy.horizon is not None:
        raise ValueError(
            f"this use of a strategy needs a stationary policy, but policy.horizon is "
            f"{policy.horizon:,}: a time-dependent policy is a strategy only by itself, in play, "
            "evaluate, evaluate_many and exact_value"
        )


@final
class Uniform(Strategy):
    """Choose each legal action with equal probability.

    Parameters
    ----------
    actions : int or iterable, optional
        The number of actions, or the actions to choose among. By default, those of the environment.

    Raises
    ------
    ValueError
        If `actions` is empty or has duplicates.
    """

    def __init__(self, actions: int | Iterable[Hashable] | None = None) -> None:
        self._actions = None if actions is None else parse_actions(actions)

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        allowed = np.ones((len(states), len(actions)), bool) if mask is None else mask
        if self._actions is not None:
            own_actions = set(self._actions)
            if not own_actions <= set(actions):
                raise ValueError(f"{self!r} has actions that are not among {list(actions)}")
            allowed = allowed & np.array([action in own_actions for action in actions])
            if (row := find_first(~allowed.any(axis=1))) is not None:
                raise ValueError(f"state {states[row]!r} allows none of the actions of {self!r}")
        return np.asarray(allowed / allowed.sum(axis=1, keepdims=True))

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        actions = self._require_actions(actions)
        allowed = set(actions).intersection(self._actions or actions)
        column_of = {action: column for column, action in enumerate(actions) if action in allowed}
        counts = {None: len(allowed)}

        def lookup(state: Hashable, action: Hashable, mask: Any = None) -> float:
            if mask not in counts:
                counts[mask] = len(allowed.intersection(compress(actions, mask)))
            if not counts[mask]:
                raise ValueError(f"state {state!r} allows none of the actions of {self!r}")
            is_legal = action in allowed and (mask is None or mask[column_of[action]])
            return is_legal / counts[mask]

        return lookup

    def __repr__(self) -> str:
        return f"Uniform({'' if self._actions is None else list(self._actions)})"


@final
class EpsilonGreedy(Strategy):
    """Choose a uniformly random legal action with probability `epsilon`, else a best one.

    An untried action has value 0, and tied actions share the probability equally.

    Parameters
    ----------
    policy : Policy
        The action values. The strategy follows later changes to them.
    epsilon : float
        The exploration probability, in [0, 1].

    Raises
    ------
    TypeError, ValueError
        If `policy` is not a stationary `Policy`, or `epsilon` is outside [0, 1].

    Examples
    --------
    >>> policy = Policy.from_table(["s"], range(3), [[1, 0, 1]])
    >>> [round(EpsilonGreedy(policy, 0.3).probability("s", a), 2) for a in range(3)]
    [0.45, 0.1, 0.45]
    """

    policy: Policy

    def __init__(self, policy: Policy, epsilon: float) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"EpsilonGreedy needs a Policy, not {type(policy).__name__}")
        check_stationary(policy)
        self.policy = policy
        self.epsilon = epsilon

    @property
    def epsilon(self) -> float:
        """The exploration probability."""
        return self._epsilon

    @epsilon.setter
    def epsilon(self, value: float) -> None:
        self._epsilon = check_fraction("epsilon", value)

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        check_stationary(self.policy)
        values = self.policy.values(states, actions)
        legal = None if mask is None else np.ascontiguousarray(mask, bool).view(np.uint8)
        apply_epsilon_greedy(values, legal, self.epsilon)
        return values

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        check_stationary(self.policy)
        columns = self._require_actions(actions)

        def compute_row(state: Hashable, mask: bytes | None) -> list[float]:
            return compute_epsilon_greedy_row(self.policy, state, columns, mask, self._epsilon)

        return make_row_lookup(compute_row, columns)

    def __repr__(self) -> str:
        return f"EpsilonGreedy({self.policy!r}, {self.epsilon})"


@final
class Greedy(Strategy):
    """A `Policy` used as a strategy: `best_action` among the legal actions.

    In a state where no legal action has a value, each legal action is equally likely. With
    `ignores_schedule`, a time-dependent policy acts on its values of step 0 at every step.
    """

    policy: Policy

    def __init__(self, policy: Policy, *, ignores_schedule: bool = False) -> None:
        self.policy = policy
        self.ignores_schedule = ignores_schedule

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        if not self.ignores_schedule:
            check_stationary(self.policy)
        legal = np.ones((len(states), len(actions)), bool) if mask is None else mask
        columns = self.policy._find_best_columns(states, tuple(actions), legal)
        chosen = np.where(columns[:, None] < 0, legal, columns[:, None] == np.arange(len(actions)))
        return np.asarray(chosen / chosen.sum(axis=1, keepdims=True))

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        check_stationary(self.policy)
        known = list(self.policy._labels()[1]) if actions is None else actions
        column_of = {action: column for column, action in enumerate(known)}
        best_columns: dict[Hashable, int] = {}

        def find_best_column(state: Hashable, mask: bytes | None) -> int:
            best = self.policy.best_action(state)
            if mask is None and best is not None and best in column_of:
                return column_of[best]
            legal = np.frombuffer(mask or b"\1" * len(known), bool)[None]
            return int(self.policy._find_best_columns([state], tuple(known), legal)[0])

        def lookup(state: Hashable, action: Hashable, mask: bytes | None = None) -> float:
            if (best := best_columns.get((state, mask))) is None:
                best = best_columns[state, mask] = find_best_column(state, mask)
            column = column_of.get(action)
            if best >= 0:
                return float(column == best)
            if actions is None:
                raise ValueError(
                    f"the policy has learnt nothing in state {state!r}; with "
                    "Policy(actions=...) it would choose at random there"
                )
            if column is None:
                return 0.0
            return 1 / len(actions) if mask is None else mask[column] / mask.count(1)

        return lookup

    def __repr__(self) -> str:
        return repr(self.policy)


@final
class Deterministic(Strategy):
    """Choose one given action in each state, whatever the action mask.

    Parameters
    ----------
    choice : callable, mapping or sequence
        The action for each state. A sequence is indexed by state.

    Raises
    ------
    TypeError
        If `choice` has another type.
    """

    uses_masks = False
    may_be_partial = True

    def __init__(self, choice: Callable[[Any], Hashable] | Mapping[Any, Hashable]) -> None:
        if isinstance(choice, list | tuple | np.ndarray):
            choice = dict(enumerate(choice))
        if not (isinstance(choice, Mapping) or callable(choice)):
            raise TypeError(f"Deterministic needs a function or a mapping, not {choice!r}")
        self.choice = choice

    def action(self, state: Hashable) -> Any:
        """Return the action for `state`. Raise ValueError if a mapping has none."""
        if not isinstance(self.choice, Mapping):
            return normalize_label(self.choice(state))
        try:
            return normalize_label(self.choice[state])
        except KeyError:
            raise make_missing_state_error("mapping", state, self.choice) from None

    def validate_labels(
        self,
        states: Labels,
        actions: Labels | None = None,
        *,
        source: str = "environment",
        is_sample: bool = False,
    ) -> None:
        # A mapping with a default, such as a defaultdict, would miss every state with no error.
        keys = self.choice if isinstance(self.choice, Mapping) else ()
        if states and keys and not have_compatible_types(states, keys):
            raise make_missing_state_error("mapping", states[0], keys)

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        probabilities = np.zeros((len(states), len(actions)))
        for row, state in enumerate(states):
            probabilities[row, actions.index(self._get_valid_action(state, actions))] = 1
        return probabilities

    def _get_valid_action(self, state: Hashable, actions: Labels | None) -> Any:
        chosen = self.action(state)
        if actions is not None and chosen not in actions:
            raise ValueError(f"{chosen!r}, chosen in state {state!r}, is not in {list(actions)}")
        return chosen

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        chosen: dict[Hashable, Hashable] = {}

        def lookup(state: Hashable, action: Hashable, mask: bytes | None = None) -> float:
            if state not in chosen:
                chosen[state] = self._get_valid_action(state, actions)
            return float(action == chosen[state])

        return lookup

    def __repr__(self) -> str:
        return f"Deterministic({self.choice!r})"


@final
class CallableStrategy(Strategy):
    """A function (state, action) -> probability."""

    uses_masks = False
    may_be_partial = True

    def __init__(self, function: ProbabilityFunction) -> None:
        _check_signature(function)
        self.function = function

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        rows = [self._evaluate_row(actions, state, None) for state in states]
        return np.array(rows, np.float64).reshape(len(states), len(actions))

    def _evaluate_row(self, actions: Labels, state: Hashable, mask: bytes | None) -> list[float]:
        row = []
        for action in actions:
            probability = self.function(state, action)
            if type(probability) is not float or not 0.0 <= probability <= 1.0:
                name = f"strategy's probability in state {state!r}"
                probability = validate_probability(probability, name, True)
            row.append(probability)
        if abs(sum(row) - 1) > STRATEGY_SUM_TOLERANCE:
            raise make_sum_error(state, sum(row))
        return row

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        if actions is None:
            return self.function  # type: ignore[return-value]  # it is never given a mask
        return make_row_lookup(partial(self._evaluate_row, actions), actions)


def _check_signature(function: Callable[..., Any]) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError, TypeError:  # some compiled callables have none
        return
    try:
        signature.bind("state", "action")
    except TypeError:
        raise TypeError(
            f"a function used as a strategy takes (state, action) and returns a probability, but "
            f"{getattr(function, '__name__', 'this one')} takes {signature}; for a function from "
            "state to action, pass mcx.Deterministic(function)"
        ) from None
