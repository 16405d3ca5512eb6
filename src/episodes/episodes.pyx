"""Label encoding, batches of steps and the backward return loop."""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_CheckExact
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_CheckExact, PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint32_t, uint64_t, uint8_t

from mcx._core.common cimport *

from collections.abc import Sequence

import numpy as np

include "label_encoder.pxi"
include "step_validation.pxi"
include "pair_index.pxi"
include "episode_totals.pxi"
include "episode_store.pxi"
