"""Episode sampling, and its scheduling on threads."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.time cimport monotonic
from libc.math cimport INFINITY
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove

from mcx._core.common cimport *
from mcx._core.envs cimport *
from mcx._core.episodes cimport *
from mcx._core.rng cimport *
from mcx._core.values cimport *

from collections.abc import Mapping

import numpy as np

from mcx._core.episodes import copy_indices

include "pair_probabilities.pxi"
include "schedule_table.pxi"
include "action_sampler.pxi"
include "env_runner.pxi"
include "joint_table.pxi"
include "rollout.pxi"
include "simulator_rollout.pxi"
include "stream_rollout.pxi"
include "table_rollout.pxi"
include "block_scheduler.pxi"
