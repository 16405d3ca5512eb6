cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t

from mcx._core.common cimport *
from mcx._core.episodes cimport *
from mcx._core.rng cimport *
from mcx._core.values cimport *

include "markov_test.pxd"
include "transition_counts.pxd"
include "agent.pxd"
include "explorer.pxd"
