"""The returns of several fixed strategies on common random numbers."""


@cython.final
cdef class PairedEvaluator(ReturnEvaluator):
    """`other_samplers` share the table of `sampler`, or each has its own simulator source.

    `totals` count the episodes of one strategy, and the other quantities over all strategies.
    With `sampler.returns_only`, the strategies must be stationary, and only the episodes are exact.
    """

    cdef tuple samplers

    def __cinit__(self, sampler, max_steps, seed, thread_pool, gamma, batch_size, other_samplers):
        cdef ActionSampler other
        self.samplers = (sampler, *other_samplers)
        self.strategy_count = len(self.samplers)
        for other in self.samplers:
            if other is None or not other.fixed:
                raise ValueError(f"each sampler must have a fixed strategy, got {other!r}")
            if self.sampler.source.has_table and other.source is not self.sampler.source:
                raise ValueError(f"the samplers must share one table, got {other.source!r}")

    cdef Rollout create_rollout(self):
        if self.sampler.source.has_table:
            return PairedTableRollout(self.samplers, self.gamma)
        return PairedSimulatorRollout(self.samplers, self.gamma)

    cdef int sample_block(self, RolloutBlock block) except -1 nogil:
        cdef PyObject* rollout = <PyObject*>block.rollout
        while block.totals.episodes < block.quota and block.totals.steps < self.block_step_limit:
            (<PairedRollout>rollout).sample_chunk(
                min(block.quota - block.totals.episodes, <Py_ssize_t>CHUNK_EPISODES),
                <ReturnAccumulator>self.accumulators[block.index],
                &block.totals,
            )
            if block.rollout.suspended:
                break
        return 0

    cdef int extend_space(self) except -1:
        for sampler in self.samplers:
            (<ActionSampler>sampler).extend_states()
        return 0
