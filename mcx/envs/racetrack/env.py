"""Racetrack (Sutton and Barto, Exercise 5.12)."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import product

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from mcx.common.graph import find_reachable
from mcx.common.validation import check_fraction
from mcx.envs.base import TableEnv
from mcx.envs.racetrack.maps import FINISH, START, WALL, read_track
from mcx.mdp.finite_mdp import FiniteMDP, TransitionTable

SPEED_COUNT = 5  # each component is 0 to 4
ACCELERATIONS = tuple(product((-1, 0, 1), repeat=2))
CRASH = -1


class Racetrack(TableEnv):
    """Drive from the start line to the finish in the fewest steps; each step has reward -1.

    A state is (row, column, row speed, column speed). Row 0 is the top of the map, and the speeds
    point up and to the right. Action a adds ACCELERATIONS[a] to them, within 0 to 4, except with
    probability `noise`. A change that would stop a moving car is ignored. A car whose path meets
    a wall or the map's edge before the finish returns to a random start cell, at rest.

    Parameters
    ----------
    track : str or sequence of str, default "bend"
        "bend", "sweep", or a rectangular map as text or a list of rows: # wall, . track, S start,
        F finish. Blank lines and indentation are ignored.
    noise : float, default 0.1
        Probability that an acceleration has no effect.

    Attributes
    ----------
    grid : tuple of str
        The rows of the map.

    Raises
    ------
    ValueError
        If the map is malformed, no path leads to the finish, or `noise` is out of range.
    """

    def __init__(self, track: str | Sequence[str] = "bend", noise: float = 0.1) -> None:
        self.grid = read_track(track)
        super().__init__(*_build_tables(self.grid, check_fraction("noise", noise)))
        sizes = len(self.grid), len(self.grid[0]), SPEED_COUNT, SPEED_COUNT
        self.observation_space = spaces.Tuple([spaces.Discrete(size) for size in sizes])


@lru_cache(maxsize=4)
def _build_tables(grid: tuple[str, ...], noise: float) -> tuple[TransitionTable, FiniteMDP]:
    cells = np.array([list(row) for row in grid])
    shape = (*cells.shape, SPEED_COUNT, SPEED_COUNT)
    cell_types = cells.repeat(SPEED_COUNT**2)
    starts = np.flatnonzero(cells == START) * SPEED_COUNT**2

    driving = np.flatnonzero((cell_types != WALL) & (cell_types != FINISH))
    cell, speed = np.divmod(driving, SPEED_COUNT**2)
    # [driving state, action, whether the acceleration fails]
    destinations = _compute_destinations(cells)[cell[:, None, None], _compute_next_speeds()[speed]]
    probabilities = np.broadcast_to([1 - noise, noise], destinations.shape)
    pairs = np.arange(len(driving) * len(ACCELERATIONS)).repeat(2).reshape(destinations.shape)
    sources = driving[pairs // len(ACCELERATIONS)]

    start = np.bincount(starts, minlength=len(cell_types)) / len(starts)
    possible = (destinations != CRASH) & (probabilities > 0)
    reachable = find_reachable(sources[possible], destinations[possible], start > 0)
    if not (cell_types[reachable] == FINISH).any():
        raise ValueError(
            f"no path leads to the finish of track={grid!r:.200}: the car moves only up and right"
        )
    state_indices = reachable.cumsum() - 1

    # A crash becomes one outcome for each start cell.
    kept = reachable[sources]
    repeats = np.where(destinations[kept] == CRASH, len(starts), 1)
    next_state = destinations[kept].repeat(repeats)
    crashes = next_state == CRASH
    next_state[crashes] = np.resize(starts, crashes.sum())
    pair = state_indices[sources[kept]] * len(ACCELERATIONS) + pairs[kept] % len(ACCELERATIONS)
    states = np.transpose(np.unravel_index(np.flatnonzero(reachable), shape))
    transitions = TransitionTable(
        states=tuple(map(tuple, states.tolist())),
        actions=range(len(ACCELERATIONS)),
        start=start[reachable],
        pair=pair.repeat(repeats),
        probability=(probabilities[kept] / repeats).repeat(repeats),
        next_state=state_indices[next_state].astype(np.int32),
        reward=np.full(len(next_state), -1.0),
        terminated=cell_types[next_state] == FINISH,
    ).normalize_outcomes()
    return transitions, transitions.to_model()


def _compute_next_speeds() -> NDArray[np.int64]:
    """Return [speed, action, acceleration fails], where speed = up * SPEED_COUNT + right."""
    speed = np.arange(SPEED_COUNT**2)[:, None]
    components = np.stack(np.divmod(speed, SPEED_COUNT), axis=-1)
    changed = np.clip(components + ACCELERATIONS, 0, SPEED_COUNT - 1) @ [SPEED_COUNT, 1]
    return np.stack(np.broadcast_arrays(np.where(changed, changed, speed), speed), axis=-1)


def _compute_destinations(cells: NDArray[np.str_]) -> NDArray[np.int64]:
    """Return [cell, speed]: the state that one move leads to, or CRASH."""
    padded = np.pad(cells, SPEED_COUNT, constant_values=WALL)
    rows, columns = np.indices(cells.shape).reshape(2, -1)

    def get_cells(up: int, right: int) -> NDArray[np.str_]:
        return padded[rows - up + SPEED_COUNT, columns + right + SPEED_COUNT]

    destinations = np.empty((cells.size, SPEED_COUNT**2), np.int64)
    for speed in range(SPEED_COUNT**2):
        destination = np.arange(cells.size) * SPEED_COUNT**2 + speed
        moving = np.ones(cells.size, np.bool_)
        up = right = 0
        for rise, run in _list_crossings(*divmod(speed, SPEED_COUNT)):
            # Through a corner, the car may touch one wall but not pass between two.
            blocked = (get_cells(up + rise, right) == WALL) & (get_cells(up, right + run) == WALL)
            up, right = up + rise, right + run
            blocked |= get_cells(up, right) == WALL
            destination[moving] += (run - rise * cells.shape[1]) * SPEED_COUNT**2
            destination[moving & blocked] = CRASH
            moving &= ~blocked & (get_cells(up, right) != FINISH)
        destinations[:, speed] = destination
    return destinations


def _list_crossings(up: int, right: int) -> list[tuple[bool, bool]]:
    """List the border crossings of a straight move, each as (row border, column border)."""
    rises, runs = ({Fraction(2 * k + 1, 2 * n) for k in range(n)} for n in (up, right))
    return [(time in rises, time in runs) for time in sorted(rises | runs)]
