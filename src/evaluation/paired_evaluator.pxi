"""The returns of several fixed strategies on common random numbers."""


@cython.final
cdef class PairedEvaluator(ReturnEvaluator):
    """`other_samplers` share the table of `sampler`, or each has its own simulator source."""

    cdef tuple samplers

    def __cinit__(self, sampler, max_steps, seed, thread_pool, gamma, batch_size, other_samplers):
        cdef ActionSampler other
        self.samplers = (sampler, *other_samplers)
        self.strategy_count = len(self.samplers)
        for other in self.samplers:
            if other is None or not other.fixed:
                raise ValueError(f"each sampler must have a fixed strategy, got {other!r}")
            if has_table(self) and other.source is not self.sampler.source:
                raise ValueError(f"the samplers must share one table, got {other.source!r}")

    cdef Rollout create_rollout(self):
        rollout_type = PairedTableRollout if has_table(self) else PairedSimulatorRollout
        return rollout_type(self.samplers, self.gamma)

    cdef int play_block(self, RolloutBlock block) except -1 nogil:
        cdef PyObject* rollout = <PyObject*>block.rollout
        while block.totals.episodes < block.quota and block.totals.steps < self.block_step_limit:
            (<PairedRollout>rollout).play_chunk(
                min(block.quota - block.totals.episodes, <Py_ssize_t>CHUNK_EPISODES),
                <ReturnAccumulator>self.accumulators[block.index],
                &block.totals,
            )
            if block.rollout.suspended:
                break
        return 0

    cdef int extend_space(self) except -1:
        for sampler in self.samplers:
            (<ActionSampler>sampler).extend()
        return 0


cdef inline bint has_table(PairedEvaluator evaluator) noexcept:
    return isinstance(evaluator.sampler.source, CompiledMDP)
