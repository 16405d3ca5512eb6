cdef class Learner:
    cdef UpdateRule rule
    cdef public ValueTable _last_policy
    cdef readonly Py_ssize_t _usable_steps  # steps with a nonzero weight, over all calls
