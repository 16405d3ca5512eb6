"""The base of the rollouts that sample several strategies on common random numbers."""

cdef enum:
    CHUNK_EPISODES = 512


@cython.internal
cdef class PairedRollout(Rollout):
    cdef tuple samplers  # an ActionSampler for each strategy
    cdef Py_ssize_t strategy_count
    cdef double gamma
    cdef double[:, ::1] returns  # [strategy, episode of the chunk]

    def __cinit__(self, tuple samplers not None, double gamma):
        self.samplers, self.strategy_count, self.gamma = samplers, len(samplers), gamma
        self.returns = np.zeros((len(samplers), CHUNK_EPISODES))

    cdef int sample_chunk(
        self, Py_ssize_t count, ReturnAccumulator accumulator, EpisodeTotals* totals
    ) except -1 nogil:
        """Sample up to `count` episodes of each strategy, and add them to the last two arguments.

        `count` is at most CHUNK_EPISODES. A rollout that suspends is later called again.
        """
        raise NotImplementedError
