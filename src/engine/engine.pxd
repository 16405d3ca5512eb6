cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int16_t, int32_t, int64_t, int8_t, uint32_t, uint64_t, uint8_t

from mcx._core.common cimport *
from mcx._core.envs cimport *
from mcx._core.episodes cimport *
from mcx._core.rng cimport *
from mcx._core.values cimport *

include "pair_probabilities.pxd"
include "schedule_table.pxd"
include "env_runner.pxd"
include "paired_words.pxd"
include "action_sampler.pxd"
include "joint_table.pxd"
include "rollout.pxd"
include "block_scheduler.pxd"
include "simulator_rollout.pxd"
