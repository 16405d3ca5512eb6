"""Racetrack maps: the two built-in tracks, and the parser of a map's text."""

from collections.abc import Sequence

WALL, ROAD, START, FINISH = "#", ".", "S", "F"

TRACKS = {
    "bend": """
        ######...........F
        ####.............F
        ###..............F
        ##...............F
        ##...............F
        #................F
        #...........######
        #..........#######
        ..........########
        ..........########
        ..........########
        ..........########
        ..........########
        ..........########
        .........#########
        .........#########
        .........#########
        .........#########
        #........#########
        #........#########
        #........#########
        #........#########
        #........#########
        ##.......#########
        ##.......#########
        ##.......#########
        ##.......#########
        ##......##########
        ##......##########
        ##......##########
        ##......##########
        ##SSSSSS##########
    """,
    "sweep": """
        ###################............F
        ################...............F
        ##############.................F
        #############..................F
        ############...................F
        ############...................F
        ###########....................F
        ###########....................F
        ###########.................####
        ###########...............######
        ###########..............#######
        ##########..............########
        ##########.............#########
        #########.............##########
        #########.............##########
        ########.............###########
        #######..............###########
        ######...............###########
        ######..............############
        #####...............############
        ####................############
        ###.................############
        ###................#############
        ##.................#############
        #..................#############
        #.................##############
        ..................##############
        ..................##############
        ..................##############
        SSSSSSSSSSSSSSSSSS##############
    """,
}


def read_track(track: str | Sequence[str]) -> tuple[str, ...]:
    """Return the rows of a named track or a map, without blank lines or surrounding spaces."""
    lines = TRACKS.get(track, track).splitlines() if isinstance(track, str) else track
    if not isinstance(lines, Sequence) or not all(isinstance(line, str) for line in lines):
        raise TypeError(f"track must be a name, a map as text or a list of rows, not {track!r}")
    grid = tuple(line.strip() for line in lines if line.strip())
    for row_index, row in enumerate(grid):
        for column, cell in enumerate(row):
            if cell not in (WALL, ROAD, START, FINISH):
                raise ValueError(
                    f"track must be one of {list(TRACKS)} or a map of # (wall), . (track), S "
                    f"(start) and F (finish), but row {row_index}, column {column} holds {cell!r}"
                )
        if len(row) != len(grid[0]):
            raise ValueError(
                f"row {row_index} of the track has {len(row)} cells, but row 0 has {len(grid[0])}"
            )
    for symbol, name in [(START, "start"), (FINISH, "finish")]:
        if not any(symbol in row for row in grid):
            raise ValueError(f"the track has no {name} cell ({symbol})")
    return grid
