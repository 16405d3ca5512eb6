cdef enum:  # like TERMINATED, a result of EnvStream.reset or .step in place of a state index
    NEW_STATE = -2  # call add_state to get the index


cdef class EnvStream:
    cdef GeneratorState generator
    cdef double duration  # of the last step

    cdef Py_ssize_t reset(self, bint exploring_start) except -3 nogil
    cdef Py_ssize_t step(self, Py_ssize_t action, double* reward) except -3 nogil
    cdef Py_ssize_t add_state(self) except -1 with gil


cdef class TransitionSource:
    cdef readonly StateActionSpace space
    cdef readonly bint has_table  # it is a CompiledMDP, which also allows exploring starts
    cdef readonly bint has_memory  # an episode may depend on the earlier ones of its stream
    cdef readonly bint has_durations  # a step may have a duration other than 1

    cdef EnvStream open_stream(self, const uint64_t* seed)
