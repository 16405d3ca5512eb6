@cython.final
cdef class EpisodeStore:
    cdef readonly PairVocabulary vocabulary
    cdef readonly Py_ssize_t size  # the number of steps
    cdef object step_array, probability_array  # the owners of `steps` and `probabilities`
    cdef Step* steps  # in batch order
    cdef double* probabilities  # in batch order; NULL if none were logged
    cdef const int64_t[::1] lengths
    cdef const int64_t[::1] offsets  # of each episode, then EPISODES_AHEAD + 1 copies of `size`
    cdef bint lacks_final_state  # some truncated episode has no final state
    cdef bint repeats, has_truncation  # as in StepBatch

    cdef StepBatch batch(self, const double[::1] target, const double[::1] behaviour) except *
    cdef StepBatch batch_by_step(
        self, const double[::1] target, const double[::1] behaviour
    ) except *
