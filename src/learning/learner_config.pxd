@cython.final
cdef class LearnerConfig:
    cdef UpdateConfig config
    cdef StepCoefficients coefficients[FLAG_COMBINATIONS]
    cdef object step_size_function
    cdef const double[:, ::1] target_table  # [state, action] for integer labels, or None

    cdef int init_context(
        self, UpdateContext* context, ValueTable table, Buffer step_size_cache
    ) except -1
