cimport cython
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint32_t

from mcx._core.common cimport *
from mcx._core.episodes cimport *
from mcx._core.planning cimport *
from mcx._core.values cimport *

include "step_coefficients.pxd"
include "step_size.pxd"
include "importance_sampling.pxd"
include "update_context.pxd"
include "update_rule.pxd"
include "base_learner.pxd"
