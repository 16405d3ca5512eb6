@cython.final
cdef class PairProbabilities:
    cdef StateActionSpace space
    cdef object strategy
    cdef Py_ssize_t state_count
    cdef double* values  # by pair
    cdef Buffer buffer

    cdef int extend_states(self) except -1
