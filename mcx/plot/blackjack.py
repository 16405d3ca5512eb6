"""The strategy and values of Blackjack, laid out as in Sutton and Barto."""

from collections.abc import Callable, Hashable
from itertools import product
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.patches import Rectangle

from mcx.plot.style import GREY, INK, RED, create_axes
from mcx.policies.policy import Policy

_TOTALS, _UPCARDS = range(12, 22), range(1, 11)
_UPCARD_NAMES = ["A", *map(str, _UPCARDS[1:])]
_TITLES = {True: "Usable ace", False: "No usable ace"}
# The letter and colour of each action of both games. None is an unknown state.
_ACTION_STYLES: dict[Hashable, tuple[str, str]] = {
    0: ("S", "#f6d9ae"),
    1: ("H", "#b9d5f0"),
    2: ("D", "#a9dcb5"),
    3: ("P", "#d5bfee"),
    4: ("R", "#f3b5b5"),
    None: ("", GREY),
}


def blackjack_strategy(
    policy: Policy,
    ax: Axes | None = None,
    *,
    reference: Policy | None = None,
    count: int | None = None,
) -> Axes:
    """Draw where a Blackjack policy sticks and hits.

    Parameters
    ----------
    policy : Policy
        Action values for `mcx.envs.Blackjack` or Gymnasium's Blackjack-v1.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.
    reference : Policy, optional
        Cells in which it chooses another action are outlined.
    count : int, optional
        The true count to show. Required if the states have one.

    Returns
    -------
    Axes

    Raises
    ------
    ValueError
        If `policy` or `reference` has no Blackjack state with this `count`.
    """
    actions = _tabulate_states(policy.best_action, count)
    others = actions if reference is None else _tabulate_states(reference.best_action, count)
    ax = ax or create_axes(9, 4.6)
    offsets = {True: 0, False: len(_UPCARDS) + 1}
    for usable_ace, offset in offsets.items():
        for (row, column), action in np.ndenumerate(actions[usable_ace]):
            is_outlined = action != others[usable_ace][row, column]
            draw_action_cell(ax, offset + column, _TOTALS[row], action, is_outlined)
        ax.text(offset + 4.5, 21.75, _TITLES[usable_ace], ha="center")
    ticks = [offset + column for offset in offsets.values() for column in range(len(_UPCARDS))]
    ax.set_xticks(ticks, _UPCARD_NAMES * 2)
    ax.set(xlim=(-0.5, ticks[-1] + 0.5), ylim=(11.5, 22.4), yticks=_TOTALS, aspect="equal")
    ax.set(xlabel="Dealer's card (S sticks, H hits)", ylabel="Player's total")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def blackjack_values(
    values: Policy | Callable[[Any], float | None],
    ax: Any = None,
    *,
    usable_ace: bool = False,
    count: int | None = None,
) -> Any:
    """Draw the state values of Blackjack as a surface.

    Parameters
    ----------
    values : Policy or callable
        A policy, whose best action values are drawn, or a function from a state to its value.
    ax : Axes3D, optional
        The axes to draw on. By default, those of a new figure.
    usable_ace : bool, default False
        Whether to show the states with a usable ace or those without.
    count : int, optional
        The true count to show. Required if the states have one.

    Returns
    -------
    Axes3D

    Raises
    ------
    ValueError
        If `ax` is not 3D, or `values` has no Blackjack state with this `count`.
    """
    ax = ax or create_axes(5.5, 4.6, projection="3d")
    if ax.name != "3d":
        raise ValueError(f"ax must have projection='3d', got projection={ax.name!r}")
    get_value = values.best_value if isinstance(values, Policy) else values
    heights = _tabulate_states(get_value, count)[usable_ace].astype(float)
    ax.plot_surface(
        *np.meshgrid(_UPCARDS, _TOTALS), heights, cmap="RdYlBu", vmin=-1, vmax=1, ec=INK, lw=0.3
    )
    ax.set_xticks(_UPCARDS[::3], _UPCARD_NAMES[::3])
    ax.set(yticks=_TOTALS[::3], zlim=(-1, 1), zticks=[-1, 0, 1], title=_TITLES[usable_ace])
    ax.set(xlabel="Dealer's card", ylabel="Player's total")
    ax.set_box_aspect((1, 1, 0.55))
    ax.view_init(elev=26, azim=-52)
    return ax


def draw_action_cell(ax: Axes, x: float, y: float, action: Hashable, is_outlined: bool) -> None:
    """Draw the unit square of a strategy chart that is centred on (x, y)."""
    letter, colour = _ACTION_STYLES[action]
    ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=colour, ec="white"))
    ax.text(x, y, letter, ha="center", va="center", color=INK, fontsize=9)
    if is_outlined:
        ax.add_patch(Rectangle((x - 0.42, y - 0.42), 0.84, 0.84, fc="none", ec=RED, lw=2))


def raise_count_error(count: int | None) -> NoReturn:
    """Report that a policy has none of the states of a chart."""
    raise ValueError(
        f"the policy has no state of this game with count={count}; "
        "pass count if and only if its states include a true count"
    )


def _tabulate_states(
    get_cell: Callable[[Hashable], object], count: int | None
) -> dict[bool, NDArray[np.object_]]:
    """Return `get_cell(state)` by [usable_ace][total, dealer], for mcx's or Gymnasium's states."""
    for suffix in [(False,), ()] if count is None else [(False, count)]:
        states = product((False, True), _TOTALS, _UPCARDS)
        cells = [get_cell((total, dealer, ace, *suffix)) for ace, total, dealer in states]
        if any(cell is not None for cell in cells):
            hard, soft = np.array(cells, object).reshape(2, len(_TOTALS), len(_UPCARDS))
            return {False: hard, True: soft}
    raise_count_error(count)
