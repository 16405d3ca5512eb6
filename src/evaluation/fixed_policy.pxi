"""The returns, or the episodes, of a fixed strategy."""


cdef int advance_scheduler(
    BlockScheduler scheduler, Py_ssize_t episode_count, bint uses_local_stats
) except -1:
    if not scheduler.sampler.fixed:
        raise ValueError("sampler must have a fixed strategy, but is epsilon-greedy")
    scheduler.begin()
    with nogil:
        while scheduler.totals.episodes < episode_count:
            if scheduler.run_batch(episode_count - scheduler.totals.episodes, 0, uses_local_stats):
                break
    scheduler.running = False
    return 0


cdef class ReturnEvaluator(BlockScheduler):
    """Accumulates discounted returns. `batch_size` is that of ReturnAccumulator."""

    cdef double gamma
    cdef Py_ssize_t strategy_count, batch_size, accumulator_count
    cdef list accumulator_list
    cdef PyObject* accumulators[MAX_BLOCKS]  # a ReturnAccumulator for each block

    def __cinit__(self, sampler, max_steps, seed, thread_pool, double gamma, batch_size, *_):
        self.gamma, self.batch_size = gamma, batch_size
        self.strategy_count, self.accumulator_list = 1, []

    def advance(self, Py_ssize_t episode_count):
        """Sample until there are `episode_count` episodes, or it is time to report progress."""
        advance_scheduler(self, episode_count, True)

    def get_accumulators(self):
        """Return the accumulator of each block, which is an independent stream of episodes."""
        return list(self.accumulator_list)

    cdef int prepare_batch(self, double episodes, double steps) except -1 nogil:
        if self.accumulator_count < self.block_count:
            create_accumulators(self)
        return BlockScheduler.prepare_batch(self, episodes, steps)

    cdef int process_slice(self, RolloutBlock block, EpisodeSlice episode_slice) except -1 nogil:
        cdef double* returns = <double*>block.number_buffer.reserve(
            episode_slice.totals.episodes * sizeof(double)
        )
        cdef PyObject* accumulator = self.accumulators[block.index]
        cdef Py_ssize_t t
        if episode_slice.totals.steps == episode_slice.totals.episodes:
            for t in range(episode_slice.totals.steps):
                returns[t] = episode_slice.steps[t].reward
        else:
            compute_episode_returns(
                episode_slice.steps, episode_slice.totals.steps, self.gamma, returns
            )
        (<ReturnAccumulator>accumulator).add(returns, 0, episode_slice.totals.episodes)
        (<ReturnAccumulator>accumulator).truncated_counts[0] += episode_slice.totals.truncated
        return 0


cdef int create_accumulators(ReturnEvaluator evaluator) except -1 with gil:
    while evaluator.accumulator_count < evaluator.block_count:
        accumulator = ReturnAccumulator(evaluator.strategy_count, evaluator.batch_size)
        evaluator.accumulator_list.append(accumulator)
        evaluator.accumulators[evaluator.accumulator_count] = <PyObject*>accumulator
        evaluator.accumulator_count += 1
    return 0


@cython.final
cdef class EpisodeCollector(BlockScheduler):
    """Stores episodes in the order in which they were sampled."""

    cdef list block_columns

    def __cinit__(self, sampler, max_steps, seed, thread_pool):
        self.block_columns = []

    def advance(self, Py_ssize_t episode_count):
        """Sample until there are `episode_count` episodes, or it is time to report progress."""
        advance_scheduler(self, episode_count, False)

    def pop_columns(self):
        """Return pairs and rewards by step, and lengths and final states (or -1) by episode."""
        block_columns, self.block_columns = self.block_columns, []
        return [np.concatenate(column) for column in zip(*block_columns)]

    cdef int process_slice(self, RolloutBlock block, EpisodeSlice episode_slice) except -1 nogil:
        return block.store_steps(episode_slice)

    cdef int reduce_block(self, RolloutBlock block) except -1 nogil:
        return append_columns(self.block_columns, block.get_stored_steps(), block.totals)


cdef int append_columns(list columns, const Step* steps, EpisodeTotals totals) except -1 with gil:
    cdef int[::1] pairs = np.empty(totals.steps, np.intc)
    cdef double[::1] rewards = np.empty(totals.steps)
    cdef int[::1] lengths = np.zeros(totals.episodes, np.intc)
    cdef int[::1] final_states = np.empty(totals.episodes, np.intc)
    cdef Py_ssize_t t, episode = 0, length = 0
    cdef Step step
    for t in range(totals.steps):
        step = steps[totals.steps - 1 - t]
        pairs[t], rewards[t] = step.pair, step.reward
        length += 1
        lengths[episode] = length
        final_states[episode] = <int>(step.flags >> FLAG_BITS) if step.flags & TRUNCATED else -1
        episode += step.flags & EPISODE_END
        length *= 1 - (step.flags & EPISODE_END)
    columns.append((pairs.base, rewards.base, lengths.base, final_states.base))
    return 0
