"""Rounds of sampling, learning and policy improvement."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t, uint8_t
from libc.string cimport memmove, memset

from mcx._core.common cimport *
from mcx._core.engine cimport *
from mcx._core.envs cimport *
from mcx._core.episodes cimport *
from mcx._core.learning cimport *
from mcx._core.planning cimport *
from mcx._core.rng cimport *
from mcx._core.values cimport *

from math import isqrt

import numpy as np

include "packed_table.pxi"
include "counting_lanes.pxi"
include "return_counter.pxi"
include "policy_improvement.pxi"
include "space_mapping.pxi"
include "table_updater.pxi"
include "trainer.pxi"
include "streaming_trainer.pxi"
include "exploring_trainer.pxi"
include "agent_runner.pxi"
