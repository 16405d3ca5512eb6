cimport cython
from libc.stdint cimport INT64_MIN, int32_t, int64_t, uint32_t, uint64_t, uint8_t

from mcx._core.common cimport *
from mcx._core.episodes cimport *
from mcx._core.rng cimport *

include "simulator_abi.pxd"
include "state_space.pxd"
include "transition_source.pxd"
include "compiled_mdp.pxd"
include "simulator_source.pxd"
