cimport cython
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_CheckExact
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t, uint8_t

from mcx._core.common cimport *

include "step_batch.pxd"
include "label_encoder.pxd"
include "step_validation.pxd"
include "episode_totals.pxd"
include "returns.pxd"
include "pair_index.pxd"
include "episode_store.pxd"
