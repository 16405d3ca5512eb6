"""Plots of policies on grid maps."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import ListedColormap

from mcx.envs.adapter import EnvLike, resolve_env
from mcx.envs.racetrack.env import Racetrack
from mcx.envs.racetrack.maps import FINISH, START, WALL
from mcx.plot.style import GREY, INK, create_axes
from mcx.policies.policy import Policy

_DIRECTIONS = {"L": (-1, 0), "D": (0, 1), "R": (1, 0), "U": (0, -1)}


def grid_policy(
    policy: Policy,
    grid: EnvLike | tuple[int, int],
    ax: Axes | None = None,
    *,
    moves: str | None = None,
) -> Axes:
    """Draw each state's best action as an arrow over its value.

    Parameters
    ----------
    policy : Policy
        Action values of states numbered row by row.
    grid : str, gymnasium.Env or tuple of int
        A FrozenLake or CliffWalking environment or id, or (rows, columns).
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default a new figure is created.
    moves : str, optional
        The direction of each action, such as "LDRU". By default, those of the environment.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ValueError
        If the layout of `grid` is unknown, or `moves` has no direction for an action.
    """
    labels, default_moves = _get_grid_layout(grid)
    moves = moves or default_moves
    if not set(moves) <= set(_DIRECTIONS):
        raise ValueError(f"moves must be made of the letters L, D, R and U, not {moves!r}")
    rows, columns = labels.shape
    ax = ax or create_axes(1.5 + 4.5 * min(2, columns / rows), 4.5 * min(1, 2 * rows / columns))
    values = np.full(labels.shape, np.nan)
    for state, ((row, column), label) in enumerate(np.ndenumerate(labels)):
        action: Any = policy.best_action(state)
        if label or action is None:
            ax.text(column, row, label, ha="center", va="center", color=INK, weight="bold")
            continue
        if action not in range(len(moves)):
            raise ValueError(f"moves={moves!r} gives no direction for action {action!r}")
        values[row, column] = policy.best_value(state)
        x, y = 0.5 * np.array(_DIRECTIONS[moves[action]])
        style = {"width": 0.07, "head_width": 0.26, "head_length": 0.22, "fc": "white", "ec": INK}
        ax.arrow(column - x / 2, row - y / 2, x, y, length_includes_head=True, lw=0.6, **style)
    image = ax.imshow(values, cmap=pyplot.get_cmap("viridis").with_extremes(bad=GREY))
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label="Value")
    ax.set(xticks=[], yticks=[])
    return ax


def racetrack_paths(policy: Policy, env: Racetrack, ax: Axes | None = None) -> Axes:
    """Draw the greedy path from each start cell, without noise. A cross labels a failed path.

    Parameters
    ----------
    policy : Policy
        Action values learnt on `env`.
    env : Racetrack
        The track.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    cells = np.array([list(row) for row in env.grid])
    ax = ax or create_axes(5.5, 5.5)
    cell_types = np.select([cells == WALL, cells == START, cells == FINISH], [1, 2, 3])
    colours = ListedColormap(["white", "#aab2bd", "#f6d9ae", "#9fd8ae"])
    ax.pcolormesh(*np.indices(cells.shape)[::-1], cell_types, cmap=colours, vmax=3, ec=GREY, lw=0.3)
    for path, finished in _trace_greedy_paths(policy, Racetrack(env.grid, noise=0)):
        rows, columns = np.transpose(path)
        (line,) = ax.plot(columns, rows, marker="o", ms=3, lw=1.3)
        if not finished:
            ax.plot(columns[-1], rows[-1], marker="x", ms=9, mew=2, color=line.get_color())
    ax.set(aspect="equal", ylim=(len(cells) - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _get_grid_layout(grid: EnvLike | tuple[int, int]) -> tuple[NDArray[np.str_], str]:
    """Return the label of each terminal or cliff cell, and the direction of each action."""
    if isinstance(grid, tuple):
        return np.full(grid, ""), "LDRU"
    env: Any = resolve_env(grid).env.unwrapped
    if hasattr(env, "_cliff"):
        labels = np.where(env._cliff, "C", "")
        labels[-1, -1] = "G"
        return labels, "URDL"
    if hasattr(env, "nrow"):
        letters = env.desc.astype(str)
        return np.where(np.isin(letters, ["H", "G"]), letters, ""), "LDRU"
    raise ValueError(f"the layout of grid={env} is unknown: pass (rows, columns) and moves=")


def _trace_greedy_paths(policy: Policy, env: Racetrack) -> Iterator[tuple[list[Any], bool]]:
    """Yield (visited cells, whether the path finishes) for each start cell."""
    remaining_starts = set(compress(env.model.observations, env.model.start))
    env.reset(seed=0)
    while remaining_starts:
        state, _ = env.reset()
        if state not in remaining_starts:
            continue
        remaining_starts.remove(state)
        path, finished = [state[:2]], False
        while not finished and (action := policy.best_action(state)) is not None:
            state, _, finished, _, _ = env.step(action)
            if not any(state[2:]):  # at rest: it crashed, or never moved
                break
            path.append(state[:2])
        yield path, finished
