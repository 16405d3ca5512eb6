"""The returns of fixed strategies, alone or on common random numbers."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint32_t, uint64_t, uint8_t
from libc.string cimport memcmp, memcpy, memset

from mcx._core.common cimport *
from mcx._core.engine cimport *
from mcx._core.envs cimport *
from mcx._core.episodes cimport *
from mcx._core.rng cimport *

import numpy as np

include "return_accumulator.pxi"
include "fixed_policy.pxi"
include "paired_rollout.pxi"
include "paired_simulator.pxi"
include "paired_table.pxi"
include "paired_evaluator.pxi"
include "trajectory_sampler.pxi"
