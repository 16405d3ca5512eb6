"""Batches of episodes, partitioned into blocks that threads may sample in any order.

Each block has its own random stream, the number of blocks depends on the work alone, and blocks are
reduced in order. One seed therefore gives the same bits on any number of threads.
"""

cdef enum:
    MAX_KEPT_STEPS = 65536  # in a block that stores its steps
    MAX_LOCAL_STATS_STEPS = 1 << 20  # in a block that keeps only sums
    MAX_SHARES = 5  # the size of the first blocks of a batch, relative to the last

cdef double MIN_PARALLEL_SECONDS = 1e-4


@cython.final
cdef class RolloutBlock:
    def __cinit__(self):
        self.step_buffer, self.number_buffer, self.epoch_buffer = Buffer(), Buffer(), Buffer()
        self.local_stats_buffer, self.state_stats_buffer = Buffer(), Buffer()

    cdef int store_steps(self, EpisodeSlice episode_slice) except -1 nogil:
        """Store these steps until the block is reduced.

        They are prepended, so that all are in the reverse of the order sampled. Any other order
        would bias a step-size update, because the last episode of a slice tends to be long.
        """
        cdef Py_ssize_t size = episode_slice.totals.steps, capacity = 2 * (self.stored_count + size)
        cdef Step* memory
        if self.stored_count + size > self.capacity:
            memory = <Step*>self.step_buffer.reserve(capacity * sizeof(Step))
            memmove(
                memory + capacity - self.stored_count,
                self.get_stored_steps(),
                self.stored_count * sizeof(Step),
            )
            self.capacity = capacity
        self.stored_count += size
        memcpy(self.get_stored_steps(), episode_slice.steps, size * sizeof(Step))
        return 0

    cdef Step* get_stored_steps(self) noexcept nogil:
        return <Step*>self.step_buffer.data + self.capacity - self.stored_count


cdef class BlockScheduler:
    """Subclasses decide what to do with the episodes. `thread_pool` is None for one thread."""

    def __cinit__(
        self,
        ActionSampler sampler not None,
        Py_ssize_t max_steps,
        seed,
        ThreadPool thread_pool,
        *_subclass_arguments,
        **_subclass_keywords,
    ):
        if not 1 <= max_steps <= MAX_EPISODE_STEPS:
            raise ValueError(f"max_steps must be from 1 to {MAX_EPISODE_STEPS:,}, got {max_steps}")
        self.sampler, self.max_steps, self.step_limit = sampler, max_steps, PY_SSIZE_T_MAX
        self.seeds, self.thread_pool = RandomStream(seed), thread_pool
        self.block_list, self.mean_length = [], 1

    def __dealloc__(self):
        for worker_index in range(MAX_THREADS):
            free(self.scratch[worker_index])

    cdef Rollout create_rollout(self):
        if self.sampler.schedule is not None:
            return StreamRollout()
        if self.sampler.source.has_table:
            return TableRollout()
        return (self.sampler.source.simulator.rollout_type or SimulatorRollout)()

    cdef int prepare_batch(self, double episodes, double steps) except -1 nogil:
        """Update whatever the blocks share, before a batch of about this size."""
        return (<RolloutBlock>self.blocks[0]).rollout.prepare_tables(episodes, steps)

    cdef int sample_block(self, RolloutBlock block) except -1 nogil:
        """Sample the rest of the block's quota, unless its rollout suspends. Runs on any thread."""
        cdef EpisodeSlice episode_slice
        cdef Py_ssize_t quota, step_quota
        while True:
            quota = block.quota - block.totals.episodes
            step_quota = self.block_step_limit - block.totals.steps
            if quota <= 0 or step_quota <= 0:
                break
            block.rollout.sample_slice(quota, self.mean_length, &episode_slice)
            if block.rollout.suspended:
                return 0
            if episode_slice.totals.episodes > quota or episode_slice.totals.steps > step_quota:
                episode_slice = take_first_episodes(episode_slice, quota, step_quota)
            add_totals(&block.totals, episode_slice.totals)
            self.process_slice(block, episode_slice)
        block.rollout.end_block()
        return 0

    cdef int process_slice(self, RolloutBlock block, EpisodeSlice episode_slice) except -1 nogil:
        """Runs on any thread, as the block's episodes are sampled."""
        return 0

    cdef int reduce_block(self, RolloutBlock block) except -1 nogil:
        """Runs on one thread, for each block in order."""
        return 0

    cdef int extend_space(self) except -1:
        """Runs on one thread, after the state space has grown."""
        return self.sampler.extend_states()

    cdef int begin(self) except -1:
        """Call before any batches, and clear `running` after them unless they raised."""
        with cython.critical_section(self):
            if self.running:
                raise RuntimeError("the run is in progress on another thread, or has failed")
            self.running = True
        self.poller = start_poller(&self.stopped)
        return create_blocks(self, 1)

    cdef int run_batch(
        self, Py_ssize_t quota, Py_ssize_t min_block_steps, bint uses_local_stats
    ) except -1 nogil:
        """Sample from 1 to `quota` episodes. Return 1 when it is time to return to Python."""
        cdef Py_ssize_t min_steps = max(
            min_block_steps, (<RolloutBlock>self.blocks[0]).rollout.min_block_steps
        )
        cdef Py_ssize_t max_steps = MAX_LOCAL_STATS_STEPS if uses_local_stats else MAX_KEPT_STEPS
        cdef Py_ssize_t count = 1, steps_left = max(self.step_limit - self.totals.steps, 1)
        max_steps = max(max_steps, min_steps)
        quota = min(
            quota, <Py_ssize_t>(min(MAX_BLOCKS * max_steps, steps_left) / self.mean_length) + 1
        )
        cdef double steps = quota * self.mean_length
        # Every block finishes its last episode, so several blocks need a margin below the limit.
        while (
            2 * count <= min(quota, <Py_ssize_t>MAX_BLOCKS)
            and 2 * count * min_steps <= steps
            and 2 * count * (min_steps + self.max_steps) <= steps_left
        ):
            count *= 2
        # This also bounds memory and time if episodes become much longer than `mean_length`.
        self.block_step_limit = min(
            3 * max_steps, steps_left // count - self.max_steps * (count > 1)
        )
        if count > self.block_count:
            create_blocks(self, count)
        partition_episodes(self, quota, count)
        self.prepare_batch(quota, steps)

        cdef EpisodeTotals before = self.totals
        cdef int due = run_blocks(self, count, steps, uses_local_stats)
        self.recent_steps = self.recent_steps / 2 + (self.totals.steps - before.steps)
        self.recent_episodes = self.recent_episodes / 2 + (self.totals.episodes - before.episodes)
        self.mean_length = self.recent_steps / self.recent_episodes
        return due


cdef void partition_episodes(
    BlockScheduler self, Py_ssize_t quota, Py_ssize_t count
) noexcept nogil:
    """Give each block an episode, then decreasing shares, so that threads end together."""
    cdef Py_ssize_t k, share, shares = 0, remaining = quota - count
    for k in range(count):
        shares += min((count - k + 1) // 2, <Py_ssize_t>MAX_SHARES)
    for k in range(count):
        share = min((count - k + 1) // 2, <Py_ssize_t>MAX_SHARES)
        (<RolloutBlock>self.blocks[k]).quota = 1 + remaining * share // shares
        remaining, shares = remaining - remaining * share // shares, shares - share


cdef int create_blocks(BlockScheduler self, Py_ssize_t count) except -1 with gil:
    cdef uint64_t[SEED_WORDS] seed
    cdef RolloutBlock block
    while self.block_count < count:
        block = RolloutBlock()
        block.index, block.rollout = self.block_count, self.create_rollout()
        block.rollout.sampler, block.rollout.max_steps = self.sampler, self.max_steps
        block.rollout.poller = self.poller
        fill_words(&self.seeds.stream, seed, SEED_WORDS)
        block.rollout.start(
            seed, (<RolloutBlock>self.block_list[0] if self.block_list else block).rollout
        )
        self.block_list.append(block)
        self.blocks[self.block_count] = <PyObject*>block
        self.block_count += 1
    return 0


cdef int run_blocks(
    BlockScheduler self, Py_ssize_t count, double steps, bint uses_local_stats
) except -1 nogil:
    """Timing decides only which threads do the work, and never changes a result."""
    cdef Py_ssize_t k
    cdef int due = 0
    cdef bint has_threads = count > 1 and self.thread_pool is not None
    cdef double expected_seconds = steps * self.seconds_per_step
    cdef bint parallel = has_threads and not 0 < expected_seconds < MIN_PARALLEL_SECONDS
    cdef double began = monotonic() if has_threads else 0, pass_began = began
    # Reducing a block at once keeps it in the cache. Local statistics may bootstrap from the value
    # table, and new states read it, so in those cases it must not change until all blocks end.
    cdef bint reduces_early = not (
        parallel or uses_local_stats or self.sampler.space.vocabulary is None
    )
    while True:
        if parallel:
            self.thread_pool.run_tasks(run_block_task, <void*>self, count, &self.stopped)
        for k in range(0 if parallel else count):
            run_block_task(<void*>self, k, 0)
            if reduces_early:
                due |= finish_block(self, <RolloutBlock>self.blocks[k])
        if not is_suspended(self, count):
            break
        parallel = has_threads and monotonic() - pass_began > MIN_PARALLEL_SECONDS
        resume_blocks(self, count)
        pass_began = monotonic() if has_threads else 0
    if has_threads:
        self.seconds_per_step = (monotonic() - began) / steps
    for k in range(0 if reduces_early else count):
        due |= finish_block(self, <RolloutBlock>self.blocks[k])
    return due


cdef int run_block_task(void* owner, Py_ssize_t k, Py_ssize_t worker_index) except -1 nogil:
    cdef Step** scratch = &(<BlockScheduler>owner).scratch[worker_index]
    cdef PyObject* block = (<BlockScheduler>owner).blocks[k]
    if scratch[0] == NULL:  # only the pages that episodes reach are ever touched
        scratch[0] = <Step*>malloc(((<RolloutBlock>block).rollout.scratch_size + 1) * sizeof(Step))
        if scratch[0] == NULL:
            raise MemoryError(f"no memory for max_steps={(<BlockScheduler>owner).max_steps:,}")
    (<RolloutBlock>block).rollout.scratch = scratch[0]
    return (<BlockScheduler>owner).sample_block(<RolloutBlock>block)


cdef bint is_suspended(BlockScheduler self, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        if (<RolloutBlock>self.blocks[k]).rollout.suspended:
            return True
    return False


cdef int resume_blocks(BlockScheduler self, Py_ssize_t count) except -1 with gil:
    cdef Py_ssize_t k
    for k in range(count):
        if (<RolloutBlock>self.blocks[k]).rollout.suspended:
            (<RolloutBlock>self.blocks[k]).rollout.resume()
    return self.extend_space()


cdef int finish_block(BlockScheduler self, RolloutBlock block) except -1 nogil:
    cdef Py_ssize_t steps = block.totals.steps
    self.reduce_block(block)
    add_totals(&self.totals, block.totals)
    block.totals, block.stored_count = EpisodeTotals(0, 0, 0, 0), 0
    return poll_interrupt(&self.poller, steps)


cdef EpisodeSlice take_first_episodes(
    EpisodeSlice episode_slice, Py_ssize_t quota, Py_ssize_t step_quota
) noexcept nogil:
    """Keep the episodes sampled first, up to the one that reaches either quota."""
    cdef Py_ssize_t t = episode_slice.totals.steps - 1, is_end
    while True:
        is_end = episode_slice.steps[t].flags & EPISODE_END
        quota -= is_end
        if is_end & ((quota == 0) | (episode_slice.totals.steps - t >= step_quota)):
            return compute_totals(episode_slice.steps + t, episode_slice.totals.steps - t)
        t -= 1
