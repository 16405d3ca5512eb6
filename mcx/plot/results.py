"""Plots of learning curves, estimation errors and confidence intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from matplotlib.axes import Axes

from mcx.plot.style import BLUE, INK, ORANGE, create_axes, style_axes

type Curves = ArrayLike | Mapping[str, ArrayLike]


def learning_curves(
    at: ArrayLike, curves: Curves, ax: Axes | None = None, *, optimum: float | None = None
) -> Axes:
    """Plot the mean over runs, in a band from the 10th to the 90th percentile.

    Parameters
    ----------
    at : array_like
        The episode count of each checkpoint.
    curves : array_like or mapping
        An array [run, checkpoint], as `mcx.learning_curves` returns, or several by name.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default a new figure is created.
    optimum : float, optional
        Height of a dashed reference line.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ValueError
        If an array does not have one column for each element of `at`.
    """
    named, episodes = _read_named_runs(at, curves), np.asarray(at)
    ax = ax or create_axes(7, 4.2)
    for name, runs in named.items():
        (line,) = ax.plot(episodes, runs.mean(axis=0), label=name)
        low, high = np.quantile(runs, [0.1, 0.9], axis=0)
        ax.fill_between(episodes, low, high, color=line.get_color(), alpha=0.18, lw=0)
    if optimum is not None:
        ax.axhline(optimum, color=INK, ls="--", lw=1, label="optimum")
    ax.set_xlabel("Episodes")
    # Checkpoints concentrated near 0 are spaced logarithmically.
    if episodes.min() > 0 and np.median(episodes) < episodes.max() / 5:
        ax.set_xscale("log")
    return style_axes(ax)


def errors(at: ArrayLike, estimates: Curves, truth: float, ax: Axes | None = None) -> Axes:
    """Plot the mean squared error over runs against episodes, on logarithmic axes.

    Parameters
    ----------
    at : array_like
        The episode count of each checkpoint.
    estimates : array_like or mapping
        An array [run, checkpoint], as `mcx.learning_curves` returns, or several by name.
    truth : float
        The true value.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ValueError
        If an array does not have one column for each element of `at`.
    """
    named = _read_named_runs(at, estimates)
    ax = ax or create_axes(7, 4.2)
    for name, runs in named.items():
        ax.loglog(at, np.mean((runs - truth) ** 2, axis=0), label=name)
    ax.set(xlabel="Episodes", ylabel="Mean squared error")
    return style_axes(ax)


def intervals(
    estimates: Mapping[str, Any], ax: Axes | None = None, *, truth: float | None = None
) -> Axes:
    """Plot each estimate with its confidence interval. An unreliable one has a hollow marker.

    Parameters
    ----------
    estimates : Comparison or mapping
        Estimates by name, each with `value`, `low`, `high` and optionally `reliable`.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default a new figure is created.
    truth : float, optional
        Position of a dashed reference line.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = ax or create_axes(7, 1.2 + 0.4 * len(estimates))
    if truth is not None:
        ax.axvline(truth, color=INK, ls="--", lw=1, label="true value")
    unbounded = []
    for row, estimate in enumerate(estimates.values()):
        reliable = getattr(estimate, "reliable", True)
        colour, fill = (BLUE, BLUE) if reliable else (ORANGE, "white")
        label = None if reliable else "unreliable"
        ax.plot(estimate.value, row, "o", color=colour, mfc=fill, mew=1.5, zorder=3, label=label)
        if not np.isfinite(estimate.value):
            transform = ax.get_yaxis_transform()
            ax.text(0.02, row - 0.1, "no estimate", transform=transform, color=INK, style="italic")
        if np.isfinite([estimate.low, estimate.high]).all():
            ax.plot([estimate.low, estimate.high], [row, row], color=colour, lw=2)
        else:
            unbounded.append((row, [estimate.low, estimate.high], colour))
    limits = ax.set_xlim(ax.get_xlim())
    for row, bounds, colour in unbounded:
        ax.plot(np.clip(bounds, *limits), [row, row], color=colour, lw=2, ls=":")
    ax.set_yticks(range(len(estimates)), map(str, estimates))
    ax.set(ylim=(len(estimates) - 0.4, -0.6), xlabel="Value")
    return style_axes(ax)


def _read_named_runs(at: ArrayLike, curves: Curves) -> dict[str, NDArray[np.float64]]:
    arrays = curves if isinstance(curves, Mapping) else {"": curves}
    named = {name: np.atleast_2d(np.asarray(runs, float)) for name, runs in arrays.items()}
    for name, runs in named.items():
        if runs.shape[1:] != np.shape(at):
            raise ValueError(
                f"{name or 'the array'} has shape {runs.shape}, not one column for "
                f"each of the {np.size(at)} checkpoints"
            )
    return named
