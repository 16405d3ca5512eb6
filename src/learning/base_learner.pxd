cdef class Learner:
    cdef public LearnerConfig _config
    cdef public ValueTable _last_policy
    cdef readonly Py_ssize_t _usable_steps  # steps with a nonzero weight, over all calls

    cdef int prepare_update(self, UpdateContext* context, ValueTable table) except -1
    cdef Py_ssize_t apply_update(self, const UpdateContext* context) except -1 nogil


cdef int32_t[::1] map_mask_columns(ValueTable table, actions)
