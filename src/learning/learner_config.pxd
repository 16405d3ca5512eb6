cimport cython

from mcx._core.common.buffer cimport Buffer
from mcx._core.learning.step_coefficients cimport FLAG_COMBINATIONS, StepCoefficients
from mcx._core.learning.update_context cimport UpdateConfig, UpdateContext
from mcx._core.values.value_table cimport ValueTable


@cython.final
cdef class LearnerConfig:
    cdef UpdateConfig config
    cdef StepCoefficients coefficients[FLAG_COMBINATIONS]
    cdef object step_size_function
    cdef const double[:, ::1] target_table  # [state, action] for integer labels, or None

    cdef int init_context(
        self, UpdateContext* context, ValueTable table, Buffer step_size_cache
    ) except -1
