"""Gymnasium environments that the native engine runs without calling `step`."""

from mcx.envs.blackjack.casino import CasinoBlackjack
from mcx.envs.blackjack.env import Blackjack
from mcx.envs.diagnostic import FixedLength, InfiniteVariance
from mcx.envs.racetrack.env import Racetrack
from mcx.envs.simulator.env import Simulator
from mcx.envs.tabular import TabularEnv

__all__ = [
    "Blackjack",
    "CasinoBlackjack",
    "FixedLength",
    "InfiniteVariance",
    "Racetrack",
    "Simulator",
    "TabularEnv",
]
