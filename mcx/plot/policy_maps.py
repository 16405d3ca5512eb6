"""The action of any strategy, over two fields of the state."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
lazy from matplotlib import colormaps
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import ListedColormap

from mcx.common.labels import normalize_label
from mcx.common.types import Labels
from mcx.plot.style import GREY, create_axes
from mcx.policies.policy import parse_actions
from mcx.policies.strategies import Deterministic, Greedy, Strategy, StrategyLike, as_strategy

_MAX_CATEGORY_COUNT = 7  # the next colour of tab10 is grey
_MAX_TICK_COUNT = 16


def policy_map(
    strategy: StrategyLike,
    x_values: Iterable[float],
    y_values: Iterable[float],
    ax: Axes | None = None,
    *,
    fields: tuple[int, int] = (0, 1),
    state: Sequence[Any] = (0, 0),
    actions: int | Iterable[Hashable] | None = None,
    is_legal: Callable[[Any, int], bool] | None = None,
) -> Axes:
    """Colour a grid of states by the most probable action. Grey means that there is none.

    Parameters
    ----------
    strategy : StrategyLike
        Its states are tuples. A time-dependent policy is drawn at step 0.
    x_values, y_values : iterable of int or float
        The values of the two fields, such as ``range(20)`` or ``np.linspace(0, 1, 100)``.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default a new figure is created.
    fields : tuple of int
        The indices of the two fields in a state.
    state : tuple
        Supplies the other fields. It is needed if there are any.
    actions : int or iterable, optional
        All actions, in the order of the colour bar. By default, those of `strategy`.
    is_legal : callable, optional
        ``is_legal(state, action_index) -> bool``, as in `Simulator`. A `Policy` or a
        `Deterministic` does not need it.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ValueError
        If `fields` or the values are invalid, or `strategy` has no action in any of the states.
    """
    strategy, template = as_strategy(strategy), normalize_label(state)
    if not len(fields) == len(set(fields) & set(range(len(template)))) == 2:
        raise ValueError(f"fields must be two different indices of state={state!r}, got {fields!r}")
    xs, ys = _sort_values("x_values", x_values), _sort_values("y_values", y_values)
    field_values = dict(enumerate(template))
    states = [tuple((field_values | {fields[0]: x, fields[1]: y}).values()) for y in ys for x in xs]
    labels = strategy.actions if actions is None else parse_actions(actions)
    chosen = _select_actions(strategy, states, labels, is_legal)
    if not (shown := set(chosen) - {None}):
        raise ValueError(f"strategy prefers no action in any state of the map, such as {states[0]}")
    is_ordered = all(isinstance(action, Real) for action in shown)
    labels = labels or sorted(shown, key=None if is_ordered else str)
    if unknown := shown - set(labels):
        raise ValueError(f"strategy takes {unknown.pop()!r}, which is not in actions={actions!r}")
    index_of = {action: index for index, action in enumerate(labels)}
    indices = np.reshape([index_of.get(action, np.nan) for action in chosen], (len(ys), len(xs)))

    ax = ax or create_axes(6.5, 4.5)
    count = len(labels)
    colours = colormaps["viridis"].resampled(count)
    if count <= (2 if is_ordered else _MAX_CATEGORY_COUNT):
        colours = ListedColormap(colormaps["tab10"](range(count)))
    colours = colours.with_extremes(bad=GREY)
    mesh = ax.pcolormesh(xs, ys, indices, cmap=colours)
    mesh.set_clim(-0.5, count - 0.5)
    ticks = range(0, count, 1 + (count - 1) // _MAX_TICK_COUNT)
    colour_bar = ax.figure.colorbar(mesh, ax=ax, label="Action")
    colour_bar.set_ticks(ticks, labels=[str(labels[index]) for index in ticks])
    ax.locator_params("x", integer=isinstance(xs[0], int), min_n_ticks=1)
    ax.locator_params("y", integer=isinstance(ys[0], int), min_n_ticks=1)
    ax.set(xlabel=f"state[{fields[0]}]", ylabel=f"state[{fields[1]}]")
    return ax


def _sort_values(name: str, values: Any) -> list[Any]:
    array = np.array(list(values) if isinstance(values, Iterable) else [])
    if not (array.ndim == 1 and len(set(array)) > 1 and array.dtype.kind in "biuf"):
        raise ValueError(f"{name} must list two or more different numbers, got {values!r:.200}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {values!r:.200}")
    return list(np.unique(array + 0).tolist())  # the sum converts bool to int


def _select_actions(
    strategy: Strategy,
    states: Labels,
    actions: Labels | None,
    is_legal: Callable[[Any, int], bool] | None,
) -> list[Any]:
    """Return the most probable action in each state, or None where there is no preference."""
    if isinstance(strategy, Greedy):
        return list(map(strategy.policy.best_action, states))
    if isinstance(strategy, Deterministic):
        choice: Any = strategy.choice
        has_gaps = isinstance(choice, Mapping) and not hasattr(choice, "__missing__")
        return [None if has_gaps and s not in choice else strategy.action(s) for s in states]
    if actions is None:
        raise ValueError("strategy does not list its actions, so actions= is needed")
    mask = np.ones((len(states), len(actions)), bool)
    if is_legal is not None:
        mask[:] = [[is_legal(state, k) for k in range(len(actions))] for state in states]
    has_action = mask.any(axis=1)  # a grid may hold impossible states
    rows = strategy.compute_probabilities(states, actions, mask | ~has_action[:, None])
    has_action &= (rows == rows.max(axis=1, keepdims=True)).sum(axis=1) == 1
    return [actions[k] if has_action[row] else None for row, k in enumerate(rows.argmax(axis=1))]
