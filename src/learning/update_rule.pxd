cdef class UpdateRule:
    cdef UpdateConfig config
    cdef StepCoefficients coefficients[FLAG_COMBINATIONS]
    cdef object step_size_function
    cdef const double[:, ::1] target_table  # [state, action] for integer labels, or None

    cdef int init_context(
        self, UpdateContext* context, ValueTable table, Buffer step_size_cache
    ) except -1
    cdef Py_ssize_t apply(self, const UpdateContext* context) except -1 nogil
    cdef void record_mask(self, ActionRow actions) noexcept nogil
