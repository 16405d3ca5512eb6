"""Two small tasks that show the failure modes of importance sampling."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mcx.common.limits import MAX_FIXED_LENGTH
from mcx.common.validation import check_count
from mcx.envs.base import TableEnv
from mcx.mdp.finite_mdp import TransitionTable
from mcx.mdp.nested_tables import read_table


class InfiniteVariance(TableEnv):
    """Sutton and Barto's Example 5.5. There is one state, 0.

    Action 0 (left) ends the episode with a reward of 1 with probability 0.1, and otherwise returns
    to state 0. Action 1 (right) ends it with a reward of 0.
    """

    def __init__(self) -> None:
        left = [(0.9, 0, 0.0, False), (0.1, 0, 1.0, True)]
        right = [(1.0, 0, 0.0, True)]
        super().__init__(read_table([[left, right]], start=0))


class FixedLength(TableEnv):
    """Every episode lasts `steps` steps, and the state counts those taken.

    Action 0 earns 1 and action 1 earns 0.

    Parameters
    ----------
    steps : int, default 20
        Episode length, at most 10,000,000.

    Raises
    ------
    ValueError
        If `steps` is out of range.
    """

    def __init__(self, steps: int = 20) -> None:
        steps = check_count("steps", steps, maximum=MAX_FIXED_LENGTH)
        pair = np.arange(2 * steps, dtype=np.int64)
        step_count = pair // 2 + 1
        super().__init__(
            TransitionTable(
                states=range(steps),
                actions=range(2),
                start=np.eye(1, steps)[0],
                pair=pair,
                probability=np.ones(len(pair)),
                next_state=np.minimum(step_count, steps - 1).astype(np.int32),
                reward=np.tile([1.0, 0.0], steps),
                terminated=step_count == steps,
            )
        )
        self.observation_space = spaces.Discrete(steps + 1)

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take a step as `TableEnv.step` does. The final observation is `steps`."""
        state, reward, terminated, truncated, info = super().step(action)
        # No action is taken in the final state, so the table has no row for it.
        return state + terminated, reward, terminated, truncated, info
