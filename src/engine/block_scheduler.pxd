cdef enum:
    MAX_BLOCKS = 32


@cython.final
cdef class RolloutBlock:
    cdef Py_ssize_t index
    cdef Rollout rollout
    cdef Py_ssize_t quota  # episodes in this batch
    cdef EpisodeTotals totals  # in this batch
    cdef Py_ssize_t stored_count, capacity  # steps at the end of step_buffer, and its size in steps
    cdef Buffer step_buffer

    # Working memory for subclasses of BlockScheduler.
    cdef Buffer local_stats_buffer, state_stats_buffer, number_buffer, epoch_buffer
    cdef Py_ssize_t local_pair_count, local_state_count, usable_steps
    cdef VisitEpochs visit_epochs
    cdef object workspace

    cdef int store_steps(self, EpisodeSlice episode_slice) except -1 nogil
    cdef Step* get_stored_steps(self) noexcept nogil


cdef class BlockScheduler:
    cdef ActionSampler sampler
    cdef Py_ssize_t max_steps  # of an episode
    cdef Py_ssize_t step_limit  # a batch ends with the episode that takes totals.steps this far
    cdef readonly EpisodeTotals totals
    cdef RandomStream seeds
    cdef ThreadPool thread_pool
    cdef Step* scratch[MAX_THREADS]  # by worker, so that it stays in that core's cache
    cdef list block_list
    cdef PyObject* blocks[MAX_BLOCKS]  # borrowed from block_list, for use without the GIL
    cdef Py_ssize_t block_count
    cdef Py_ssize_t block_step_limit
    cdef double mean_length, recent_steps, recent_episodes, seconds_per_step
    cdef bint stopped, running
    cdef InterruptPoller poller

    cdef int begin(self) except -1
    cdef int run_batch(
        self, Py_ssize_t quota, Py_ssize_t min_block_steps, bint uses_local_stats
    ) except -1 nogil

    # Hooks for subclasses.
    cdef Rollout create_rollout(self)
    cdef int prepare_batch(self, double episodes, double steps) except -1 nogil
    cdef int sample_block(self, RolloutBlock block) except -1 nogil
    cdef int process_slice(self, RolloutBlock block, EpisodeSlice episode_slice) except -1 nogil
    cdef int reduce_block(self, RolloutBlock block) except -1 nogil
    cdef int extend_space(self) except -1
