"""Evaluation of a strategy on the states of a finite MDP, or on the steps of logged episodes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress

import numpy as np

from mcx._core.episodes import annotate_error, validate_probability
from mcx.common.labels import describe_label_types, have_compatible_types
from mcx.common.types import BoolArray, FloatArray, IndexArray, Labels
from mcx.common.validation import find_first
from mcx.data.action_masks import ActionMasks
from mcx.data.episodes import Episodes
from mcx.mdp import reachability
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.policies.base_strategy import Lookup, Strategy
from mcx.policies.strategies import Deterministic


def tabulate_strategy(
    strategy: Strategy, model: FiniteMDP, required: BoolArray | None = None
) -> FloatArray:
    """Return the probabilities [observation, action] of `strategy` in `model`.

    The strategy must be valid in the `required` states, by default those that it reaches.
    Elsewhere an invalid row is all zeros.
    """
    strategy.validate_labels(model.observations, model.actions)
    errors: dict[int, Exception] = {}
    if strategy.may_be_partial:
        probabilities = _tabulate_partial_strategy(strategy, model, errors)
    else:
        table = strategy.compute_probabilities(model.observations, model.actions, model.legal)
        probabilities = np.ascontiguousarray(table, np.float64)
    has_outcomes = np.diff(model.offsets).reshape(-1, len(model.actions)) > 0
    impossible = (probabilities[model.observation_of] > 0) & ~has_outcomes
    if errors or impossible.any():
        required = find_reachable_states(model, probabilities) if required is None else required
        if failed_rows := errors.keys() & set(model.observation_of[required].tolist()):
            raise errors[min(failed_rows)]
        if (pair := find_first(impossible & required[:, None])) is not None:
            state, action = divmod(pair, len(model.actions))
            raise ValueError(
                f"the strategy takes action {model.actions[action]!r} in state "
                f"{model.observations[model.observation_of[state]]!r}, which has no such action"
            )
    return probabilities


def _tabulate_partial_strategy(
    strategy: Strategy, model: FiniteMDP, errors: dict[int, Exception]
) -> FloatArray:
    """Evaluate the non-terminal states, and store the error of each failing row in `errors`."""
    probabilities = np.zeros(model.legal.shape)

    def fill_rows(rows: list[int]) -> None:
        states, mask = [model.observations[row] for row in rows], model.legal[rows]
        probabilities[rows] = strategy.compute_probabilities(states, model.actions, mask)

    all_rows = np.unique(model.observation_of[model.exploring_start > 0]).tolist()
    with suppress(Exception):
        fill_rows(all_rows)
        return probabilities
    for row in all_rows:
        try:
            fill_rows([row])
        except Exception as error:
            errors[row] = error
    return probabilities


def find_reachable_states(model: FiniteMDP, probabilities: FloatArray) -> BoolArray:
    """Return the states that a strategy with `probabilities` [observation, action] can reach."""
    allowed = probabilities[model.observation_of].ravel() > 0
    return reachability.find_reachable_states(model, allowed)


def make_lookup(strategy: Strategy, actions: Labels | None, masks: ActionMasks | None) -> Lookup:
    """Return the scalar form of `strategy`. It accepts a row of `masks` if that is not None."""
    if masks is not None and strategy.uses_masks:
        return strategy._make_lookup(masks.actions)
    lookup = strategy._make_lookup(strategy.actions or actions)
    return lookup if masks is None else lambda state, action, mask=None: lookup(state, action)


def compute_pair_probabilities(
    strategy: Strategy, episodes: Episodes, actions: Labels | None = None
) -> FloatArray:
    """Return the probability of each pair of `episodes.vocabulary`, ignoring action masks.

    `actions` lists all actions, and is used if the strategy does not define them. An error names
    the first step that has the failing pair.
    """
    vocabulary = episodes.vocabulary
    _validate_episode_labels(strategy, episodes)
    if (probabilities := strategy._gather_probabilities(vocabulary)) is not None:
        return probabilities
    pairs = np.arange(len(vocabulary))
    probabilities = _evaluate_pairs(strategy, episodes, actions, pairs, None, episodes.locate_pair)
    is_column = all(isinstance(label, tuple) and len(label) == 1 for label in vocabulary.actions)
    if is_column and len(pairs) and not probabilities.any():
        raise ValueError(
            f"the strategy gives every logged action probability 0: the actions are 1-tuples such "
            f"as {vocabulary.actions[0]!r}; if they came from an array of shape (N, 1), flatten it"
        )
    return probabilities


def compute_step_probabilities(
    strategy: Strategy, episodes: Episodes, actions: Labels | None = None
) -> FloatArray:
    """Return the probability of each step's action under that step's mask, in time order."""
    masks, pairs = episodes.action_masks, episodes.pair_codes
    if masks is None or not strategy.uses_masks:
        return compute_pair_probabilities(strategy, episodes, actions)[pairs]
    _validate_episode_labels(strategy, episodes)
    keys = pairs.astype(np.int64) * len(masks.table) + masks.indices
    _, rows, inverse = np.unique(keys, return_index=True, return_inverse=True)

    def locate(index: int) -> str:
        return episodes.locate_step(rows.item(index))

    return _evaluate_pairs(strategy, episodes, None, pairs[rows], masks[rows], locate)[inverse]


def compute_state_table(
    strategy: Strategy, episodes: Episodes, states: Labels, actions: Labels, legal: BoolArray | None
) -> FloatArray:
    """Return the probabilities [state, action] in `states`, which are those of `episodes`.

    `legal` has their masks, if there are any. The rest of a row belongs to other actions.
    """
    _validate_episode_labels(strategy, episodes)
    legal = legal if strategy.uses_masks else None
    all_actions = strategy.actions if legal is None else actions
    if all_actions is not None and not strategy.may_be_partial:
        table = strategy.compute_probabilities(states, all_actions, legal)
        columns = {action: column for column, action in enumerate(all_actions)}
        return np.pad(table, [(0, 0), (0, 1)])[:, [columns.get(each, -1) for each in actions]]
    lookup = make_lookup(strategy, None, None)
    values: list[float] = []
    try:
        values.extend(
            validate_probability(lookup(state, action), "strategy's probability", True)
            for state in states
            for action in actions
        )
    except Exception as error:
        raise annotate_error(error, f"state {states[len(values) // len(actions)]!r:.200}")  # noqa: B904
    return np.reshape(values, (len(states), len(actions)))


def _evaluate_pairs(
    strategy: Strategy,
    episodes: Episodes,
    actions: Labels | None,
    pairs: IndexArray,
    masks: ActionMasks | None,
    locate: Callable[[int], str],
) -> FloatArray:
    """Evaluate `pairs` grouped by state, so that a bounded cache computes each row only once."""
    vocabulary = episodes.vocabulary
    state_codes, action_codes = vocabulary.pair_state[pairs], vocabulary.pair_action[pairs]
    order = np.lexsort([state_codes] if masks is None else [masks.indices, state_codes])
    arguments: list[Iterable[object]] = [
        map(vocabulary.states.__getitem__, state_codes[order].tolist()),
        map(vocabulary.actions.__getitem__, action_codes[order].tolist()),
    ]
    if masks is not None:
        arguments.append(masks[order].to_bytes())
    values: list[float] = []
    try:
        values.extend(
            validate_probability(value, "strategy's probability", True)
            for value in map(make_lookup(strategy, actions, masks), *arguments, strict=True)
        )
    except Exception as error:
        raise annotate_error(error, locate(order[len(values)]))  # noqa: B904
    probabilities = np.empty(len(pairs))
    probabilities[order] = values
    return probabilities


def _validate_episode_labels(strategy: Strategy, episodes: Episodes) -> None:
    """Raise if the strategy would miss the logged states or actions because of their types."""
    states, logged_actions = episodes.vocabulary.states, episodes.vocabulary.actions
    strategy.validate_labels(states, source="episodes", is_sample=True)
    if strategy.policy is not None:
        _check_retyped_states(states, strategy.policy.actions)
    elif isinstance(strategy, Deterministic) and isinstance(strategy.choice, Mapping):
        _check_retyped_states(states, strategy.choice.__contains__)
    own_actions = strategy.actions
    if own_actions is None and strategy.policy is not None:
        own_actions = list(strategy.policy._labels()[1])
    elif isinstance(strategy, Deterministic) and states:
        with suppress(Exception):  # the evaluation raises it again, with its location
            own_actions = [strategy.action(states[0])]
    if own_actions and logged_actions and not have_compatible_types(logged_actions, own_actions):
        raise ValueError(
            f"the episodes have actions such as {logged_actions[0]!r} "
            f"({describe_label_types(logged_actions)}), but the strategy has actions such as "
            f"{own_actions[0]!r} ({describe_label_types(own_actions)})"
        )


def _check_retyped_states(states: Labels, is_known: Callable[[Hashable], object]) -> None:
    """Raise if a state is unknown as a number but known as text, or the reverse."""
    logged = set(states)
    for state in states:
        is_digits = isinstance(state, str) and state.isdecimal() and len(state) < 100
        if (is_digits or type(state) is int) and not is_known(state):
            other = int(str(state)) if is_digits else str(state)
            if other not in logged and is_known(other):
                raise ValueError(
                    f"the episodes have state {state!r} ({type(state).__name__}), but the "
                    f"strategy has {other!r} ({type(other).__name__})"
                )
