"""Tables and compiled simulators as transition sources."""

cimport cython
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy

from mcx._core.common cimport *
from mcx._core.episodes cimport *
from mcx._core.rng cimport *

import math
import operator

import numpy as np

from mcx._core.episodes import copy_indices

include "state_space.pxi"
include "tuple_states.pxi"
include "transition_source.pxi"
include "simulator_calls.pxi"
include "compiled_mdp.pxi"
include "simulator_source.pxi"
