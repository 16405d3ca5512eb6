"""The colours and axis style shared by all plots."""

from typing import Any

lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes

from mcx.common.optional_packages import require_package

BLUE, ORANGE, RED, GREY, INK = "#2b6cb0", "#dd8a2e", "#c53030", "#e2e5e9", "#2d3748"


def create_axes(width: float, height: float, **settings: Any) -> Axes:
    """Create a figure of `width` by `height` inches, and return its axes."""
    require_package("matplotlib", "mcx.plot", "plot")
    return pyplot.subplots(figsize=(width, height), layout="constrained", subplot_kw=settings)[1]


def style_axes(ax: Axes) -> Axes:
    """Add a grid and a legend without duplicates to `ax`, and return it."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color=GREY)
    ax.set_axisbelow(True)
    handles, labels = ax.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        ax.legend(entries.values(), entries, fontsize="small", edgecolor=GREY)
    return ax
