cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, fabs, isfinite, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t

from mcx._core.common cimport *
from mcx._core.episodes cimport *

include "epsilon_greedy.pxd"
include "return_stats.pxd"
include "value_view.pxd"
include "value_table.pxd"
