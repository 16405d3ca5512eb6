"""Error messages for spaces that cannot key a table, with the code that discretises them."""

from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces

_MAX_RECIPE_DIMENSIONS = 32  # a grid over more dimensions is too sparse to learn from
_MAX_FINITE_BOUND = 1e30  # environments also write the largest float32 for "unbounded"
_PLACEHOLDER_WIDTH = 4.0  # the suggested distance from 0 of a bound that replaces infinity
_SIMULATOR_HINT = (
    " (To learn a network, write the dynamics as an mcx.envs.Simulator with no states= and no "
    "wrapper but TimeLimit.)"
)

type SpaceRole = Literal["observation", "action"]


class UnsupportedSpaceError(Exception):
    """Raised for a continuous or variable-size `space`, which may be part of a composite space."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__(space)
        self.space = space


def explain_unsupported_space(role: SpaceRole, space: Space[Any], subspace: Space[Any]) -> str:
    """Return the error message for `space`, whose part `subspace` is unsupported."""
    subject = f"the {role} space {space!r}"
    if subspace is not space:
        subject += f" contains {subspace!r}, which"
    hint = _SIMULATOR_HINT if role == "observation" and isinstance(subspace, spaces.Box) else ""
    if recipe := _build_recipe(role, space):
        lines = ["import gymnasium, numpy", *recipe]
        code = "".join(f"\n    {line}" for line in lines)
        return f"{subject} is continuous, and mcx learns tables.{hint} Discretize it:\n{code}"
    return (
        f"{subject} is not supported: convert it with gymnasium.wrappers.Transform{role.title()} "
        "to Discrete, MultiDiscrete, MultiBinary, an integer Box, or a Tuple or Dict of those."
        f"{hint}"
    )


def _build_recipe(role: SpaceRole, space: Space[Any]) -> list[str]:
    """Return the statements that wrap `env` so that `space` is discrete, or none if none do."""
    lines = []
    if role == "observation" and isinstance(space, spaces.Tuple | spaces.Dict):
        try:
            space = spaces.flatten_space(space)
        except NotImplementedError:  # a user-defined subspace
            return []
        lines.append("env = gymnasium.wrappers.FlattenObservation(env)")
    if not isinstance(space, spaces.Box) or space.low.size > _MAX_RECIPE_DIMENSIONS:
        return []
    low, high = space.low.astype(float), space.high.astype(float)
    has_low, has_high = low > -_MAX_FINITE_BOUND, high < _MAX_FINITE_BOUND
    if not (has_low & has_high).all():
        finite_low = np.where(has_low, low, np.minimum(high, 0) - _PLACEHOLDER_WIDTH)
        finite_high = np.where(has_high, high, np.maximum(low, 0) + _PLACEHOLDER_WIDTH)
        lines += [
            "# The bins need finite bounds. Edit these to cover the values that occur.",
            f"low = numpy.float32({_format_bounds(finite_low)})",
            f"high = numpy.float32({_format_bounds(finite_high)})",
            "space = gymnasium.spaces.Box(low, high)",
            f"env = gymnasium.wrappers.Transform{role.title()}"
            "(env, lambda x: numpy.clip(x, low, high), space)",
        ]
    options = "bins=8, multidiscrete=True" if role == "observation" else "bins=3"
    return [*lines, f"env = gymnasium.wrappers.Discretize{role.title()}(env, {options})"]


def _format_bounds(bounds: Any) -> str:
    return str(np.vectorize(lambda bound: float(f"{bound:.4g}"))(bounds).tolist())
