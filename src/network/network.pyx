"""Simulators whose states are rows of numbers, and the networks that act on them."""

cimport cython
from libc.math cimport INFINITY, exp, fabs, log
from libc.stdint cimport INT64_MIN, int32_t, int64_t, uint32_t, uint64_t, uint8_t, uintptr_t
from libc.string cimport memcmp, memcpy, memset

from mcx._core.common cimport *
from mcx._core.engine cimport compute_word
from mcx._core.envs cimport IsLegalFunction, ResetFunction, StepFunction
from mcx._core.episodes cimport EpisodeTotals, add_totals, is_valid_reward
from mcx._core.rng cimport BitGenerator

import math
import operator
from itertools import pairwise

import numpy as np

include "tasks.pxi"
include "dense_network.pxi"
include "policy_gradient.pxi"
include "record_simulator.pxi"
include "actors.pxi"
include "stream_sampler.pxi"
include "branch_sampler.pxi"
