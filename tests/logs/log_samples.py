"""A small log, and helpers that compare episodes with it."""

import pandas as pd

HEADER = ["episode", "state", "action", "reward", "probability"]
ROWS = [
    ("b", "home", 0, 1.5, 0.25),
    ("a", "café", 1, -2.0, 0.5),
    ("b", "shop", 1, 0.0, 1.0),
    ("b", "home", 0, 4.0, 0.125),
]
EXPECTED = [
    ([("home", 0, 1.5, 0.25), ("shop", 1, 0.0, 1.0), ("home", 0, 4.0, 0.125)], True, None),
    ([("café", 1, -2.0, 0.5)], True, None),
]
CLEAN = "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *ROWS])
FRAME = pd.DataFrame(ROWS, columns=HEADER)


def list_episodes(episodes):
    return [(list(episode), episode.terminated, episode.final_state) for episode in episodes]


def list_states(episodes):
    return [step[0] for episode in episodes for step in episode]


def make_state_csv(*cells):
    return ",".join(HEADER) + "\n" + "".join(f"1,{cell},0,1,0.5\n" for cell in cells)
