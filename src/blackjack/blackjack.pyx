"""Cards, shoes, the rules of both Blackjack games, and their rollouts."""

cimport cython
from libc.stdint cimport int16_t, int32_t, int64_t, uint16_t, uint32_t, uint64_t, uint8_t, uintptr_t
from libc.string cimport memset

from mcx._core.common cimport *
from mcx._core.engine cimport *
from mcx._core.envs cimport *
from mcx._core.episodes cimport *
from mcx._core.rng cimport *

from functools import lru_cache

include "cards.pxi"
include "casino_blackjack.pxi"
include "rules.pxi"
include "shoe_automaton.pxi"
include "shoe_lanes.pxi"
include "shoe_rollout.pxi"
