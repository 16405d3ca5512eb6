"""The hard, soft and pair chart of casino Blackjack."""

from collections.abc import Hashable
from itertools import product
from typing import Any

lazy from matplotlib.axes import Axes

from mcx.envs.blackjack.basic_strategy import ACTIONS
from mcx.plot.blackjack import draw_action_cell, raise_count_error
from mcx.plot.style import create_axes
from mcx.policies.policy import Policy
from mcx.policies.strategies import Strategy

_CARD_NAMES = {card: str(card) for card in range(2, 11)} | {1: "A"}
# By panel title and row label: the (total, usable_ace, pair) of the first two cards.
_PANELS = {
    "Hard totals": {str(total): (total, False, 0) for total in range(5, 20)},
    "Soft totals": {f"A,{card}": (11 + card, True, 0) for card in range(2, 10)},
    "Pairs": {
        f"{name},{name}": (12 if card == 1 else 2 * card, card == 1, card)
        for card, name in _CARD_NAMES.items()
    },
}
_PANEL_WIDTH = len(_CARD_NAMES) + 2

type Chart = dict[tuple[int, int], Hashable]  # (x, y) -> action, or None for an unknown state


def casino_strategy(
    policy: Policy | Strategy,
    ax: Axes | None = None,
    *,
    reference: Policy | Strategy | None = None,
    count: int | None = None,
    late_surrender: bool | None = None,
) -> Axes:
    """Draw the first decision of a `CasinoBlackjack` round for each hard, soft and pair hand.

    Parameters
    ----------
    policy : Policy or Strategy
        A policy's best action, or a strategy's most probable action, is drawn.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.
    reference : Policy or Strategy, optional
        Cells in which it chooses another action are outlined.
    count : int, optional
        The true count to show. Required if the states have one.
    late_surrender : bool, optional
        Whether surrender is legal. By default it is inferred from the states of `policy`, and is
        False for a strategy.

    Returns
    -------
    Axes

    Raises
    ------
    ValueError
        If `policy` has no casino Blackjack state with this `count`.
    """
    for can_surrender in (False, True) if late_surrender is None else (late_surrender,):
        chart = _tabulate_chart(policy, can_surrender, count)
        if any(action is not None for action in chart.values()):
            break
    else:
        raise_count_error(count)
    other = chart if reference is None else _tabulate_chart(reference, can_surrender, count)
    ax = ax or create_axes(11.5, 6)
    for (x, y), action in chart.items():
        draw_action_cell(ax, x, y, action, action != other[x, y])
    for panel, (title, rows) in enumerate(_PANELS.items()):
        left = panel * _PANEL_WIDTH
        ax.text(left + 4.5, -2, title, ha="center", va="center", fontweight="bold")
        for column, name in enumerate(_CARD_NAMES.values()):
            ax.text(left + column, -1, name, ha="center", va="center", fontsize=9)
        for row, name in enumerate(rows):
            ax.text(left - 0.65, row, name, ha="right", va="center", fontsize=9)
    legend = "Rows: the player's first two cards. Columns: the dealer's upcard.\n"
    legend += "S stand, H hit, D double, P split, R surrender."
    if reference is not None:
        legend += "\nAn outline marks a difference from the reference."
    ax.text(_PANEL_WIDTH - 0.5, 14.4, legend, va="bottom", linespacing=1.6)
    ax.set(xlim=(-1.5, 3 * _PANEL_WIDTH - 2.5), ylim=(14.6, -2.6), aspect="equal")
    ax.set_axis_off()
    return ax


def _tabulate_chart(policy: Policy | Strategy, can_surrender: bool, count: int | None) -> Chart:
    chart: Chart = {}
    suffix = (True, can_surrender, 0, 0, 0) + (() if count is None else (count,))
    for panel, rows in enumerate(_PANELS.values()):
        cells = product(enumerate(rows.values()), enumerate(_CARD_NAMES))
        for (row, (total, usable_ace, pair)), (column, dealer) in cells:
            state = (total, dealer, usable_ace, pair, *suffix)
            chart[panel * _PANEL_WIDTH + column, row] = _choose_action(policy, state)
    return chart


def _choose_action(policy: Policy | Strategy, state: Hashable) -> Any:
    if isinstance(policy, Policy):
        return policy.best_action(state)
    return max(ACTIONS, key=lambda action: policy.probability(state, action))
