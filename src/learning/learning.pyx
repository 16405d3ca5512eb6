"""The update rules."""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport int32_t, uint8_t, uint32_t

from mcx._core.common cimport *
from mcx._core.episodes cimport *
from mcx._core.planning cimport *
from mcx._core.rng cimport *
from mcx._core.values cimport *

import numpy as np

include "update_rule.pxi"
include "kernel_common.pxi"
include "on_policy.pxi"
include "off_policy.pxi"
include "retrace.pxi"
include "counting.pxi"
include "episode_buffer.pxi"
include "base_learner.pxi"
include "temporal_difference.pxi"
