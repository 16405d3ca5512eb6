cdef class Rollout:
    cdef ActionSampler sampler
    cdef Py_ssize_t max_steps
    cdef InterruptPoller poller
    cdef Py_ssize_t min_block_steps  # the work that is worth a thread
    cdef Py_ssize_t scratch_size  # the steps that `scratch` must hold
    cdef Step* scratch  # belongs to the calling thread, and is valid until `end_block`
    cdef bint suspended  # `sample_slice` stopped at a state with no index; `resume` must follow

    cdef int start(self, const uint64_t* seed, Rollout first) except -1
    cdef int prepare_tables(self, double episodes, double steps) except -1 nogil
    cdef int sample_slice(
        self, Py_ssize_t quota, double mean_length, EpisodeSlice* episode_slice
    ) except -1 nogil
    cdef void end_block(self) noexcept nogil
    cdef int resume(self) except -1
