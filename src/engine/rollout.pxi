"""The interface between the scheduler and the code that samples episodes."""


cdef class Rollout:
    """One block's stream of episodes. The scheduler sets `sampler`, `max_steps` and `poller`."""

    cdef int start(self, const uint64_t* seed, Rollout first) except -1:
        """Initialise from SEED_WORDS random words.

        `first` is the rollout of block 0, which may be this one, and owns any shared tables.
        """
        raise NotImplementedError

    cdef int prepare_tables(self, double episodes, double steps) except -1 nogil:
        """Update the shared tables before a batch of about this size. Called on `first` alone."""
        return 0

    cdef int sample_slice(
        self, Py_ssize_t quota, double mean_length, EpisodeSlice* episode_slice
    ) except -1 nogil:
        """Sample at least one whole episode, unless suspended. The scheduler drops the episodes
        after the first `quota`. The slice must stay valid until the next call."""
        raise NotImplementedError

    cdef void end_block(self) noexcept nogil:
        """Discard any episodes sampled in advance, because the policy may now change."""

    cdef int resume(self) except -1:
        """Add the state that suspended `sample_slice`, while no other thread is sampling."""
        raise NotImplementedError
