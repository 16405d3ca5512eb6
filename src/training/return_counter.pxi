"""Averaging returns by counting them.

If every non-terminal step has the same reward, a return is a function of the final reward and the
distance from the episode's end. So is its importance weight, if all nonzero ratios are equal.
Learning from a step is then one integer increment, and counts enter the statistics once a batch.
"""

cdef enum:
    MIN_STEPS = 1024  # in a batch
    MAX_COUNTS = 1 << 20
    TYPICAL_MAX_LENGTH = 6  # of the episodes of a batch, in mean lengths
    COUNTS_PER_STEP = 4  # scanning this many costs what counting saves on one step


@cython.final
@cython.internal
cdef class ReturnCounter:
    cdef ActionSampler sampler
    cdef PackedTable table
    cdef CountLayout layout
    cdef double ratio  # the importance ratio of every action that the target takes
    cdef Py_ssize_t block_count  # of the blocks that have lanes
    cdef Py_ssize_t distance_count  # that `counts` may be nonzero for
    cdef uint32_t* counts  # of the whole batch
    cdef Buffer count_buffer

    def __cinit__(self, ActionSampler sampler not None):
        self.sampler, self.count_buffer = sampler, Buffer()

    cdef int prepare_tables(
        self, BlockScheduler scheduler, const UpdateContext* context, double episodes, double steps
    ) except -1 nogil:
        """Return whether counting applies to this batch of an averaging learner, and is faster."""
        cdef const UpdateConfig* config = &context.config
        cdef const double* target = NULL
        cdef bint revisits = self.sampler.space.revisits
        cdef size_t record_count = (OPENING_ROWS + scheduler.max_steps + 1) * LANES
        cdef size_t scratch_size = (<RolloutBlock>scheduler.blocks[0]).rollout.scratch_size
        if (
            steps < MIN_STEPS
            or record_count * sizeof(uint32_t) > scratch_size * sizeof(Step)
            or 4 * scheduler.totals.truncated * scheduler.max_steps > scheduler.totals.steps
            or config.state_values and (revisits or self.sampler.exploring_starts)
        ):
            return False
        if self.table is None:
            with gil:
                self.table = PackedTable(self.sampler)
        if not self.table.is_packable:
            return False
        self.layout.pair_count = self.sampler.state_count * self.sampler.table.action_count
        self.layout.column_count = self.layout.pair_count + LANES
        self.layout.first_visit = revisits and config.first_visit
        self.layout.max_distance = scheduler.max_steps
        if config.needs_behaviour:
            target = context.batch.target.values
            if not (config.sampling.weighted and config.sampling.stop_weight == 0):
                return False
            if not find_common_ratio(self, target):
                return False
        elif revisits and not config.first_visit:  # a repeat invalidates one standard error
            return False
        elif config.gamma == 1 and self.table.step_reward == 0:
            self.layout.max_distance = 1

        cdef double size = self.table.reward_count * self.layout.column_count
        cdef double distances = min(
            self.layout.max_distance + 1.0, TYPICAL_MAX_LENGTH * steps / episodes
        )
        if size * self.layout.max_distance > MAX_COUNTS:
            return False
        if size * distances > COUNTS_PER_STEP * steps:
            return False
        if self.block_count < scheduler.block_count:
            create_lanes(self, scheduler)
        return self.table.prepare_tables(target, episodes, steps)

    cdef int sample_block(self, BlockScheduler scheduler, RolloutBlock block) except -1 nogil:
        """Count the block's quota, or as much of it as is sure to stay within its step limit."""
        return count_episodes(self, <CountingLanes>block.workspace, scheduler, block)

    cdef int reduce_block(self, RolloutBlock block) except -1 nogil:
        return move_counts(self, <CountingLanes>block.workspace)

    cdef Py_ssize_t apply_counts(self, const UpdateContext* context) noexcept nogil:
        """Add the batch's returns to the statistics, and return how many had a nonzero weight."""
        cdef Py_ssize_t reward_index, distance, pair, cell, usable = 0
        cdef Py_ssize_t columns = self.layout.column_count, reward_count = self.table.reward_count
        cdef bint is_weighted = context.config.needs_behaviour
        cdef const uint32_t* counts
        cdef ScaledFloat weight, state_weight
        cdef ReturnStats* state_stats
        cdef double g
        for reward_index in range(1, reward_count):
            g, weight = self.table.rewards[reward_index], ScaledFloat(1, 0)
            for distance in range(self.distance_count):
                counts = &self.counts[(distance * reward_count + reward_index) * columns]
                state_weight = multiply_scaled(weight, self.ratio) if is_weighted else weight
                for pair in range(self.layout.pair_count):
                    if counts[pair] == 0:
                        continue
                    usable, cell = usable + counts[pair], map_index(context.batch.cell_of, pair)
                    add_equal_returns(&context.cells[cell], g, counts[pair], weight, is_weighted)
                    if context.config.state_values and not self.table.off_target[pair]:
                        state_stats = &context.state_cells[context.view.state_of[cell]]
                        add_equal_returns(state_stats, g, counts[pair], state_weight, is_weighted)
                g = discount_return(self.table.step_reward, context.config.gamma, g)
                weight = state_weight
        if self.distance_count:
            memset(self.counts, 0, self.distance_count * reward_count * columns * sizeof(uint32_t))
        self.distance_count = 0
        return usable


cdef bint find_common_ratio(ReturnCounter self, const double* target) noexcept nogil:
    """Set `ratio`, and return False if the nonzero importance ratios differ."""
    cdef Py_ssize_t pair
    cdef double ratio, behaviour
    self.ratio = 0
    for pair in range(self.layout.pair_count):
        if target[pair]:
            behaviour = self.sampler.get_probability(pair, self.sampler.epsilon)
            ratio = target[pair] / behaviour if behaviour else self.ratio
            if self.ratio and ratio != self.ratio:
                return False
            self.ratio = ratio
    return True


cdef int create_lanes(ReturnCounter self, BlockScheduler scheduler) except -1 with gil:
    cdef uint64_t[SEED_WORDS] seed
    cdef CountingLanes lanes
    for block in scheduler.block_list[self.block_count:]:
        fill_words(&scheduler.seeds.stream, seed, SEED_WORDS)
        (<RolloutBlock>block).workspace = lanes = CountingLanes()
        lanes.start(self.table, scheduler.max_steps, seed)
    self.block_count = scheduler.block_count
    return 0


cdef int count_episodes(
    ReturnCounter self, CountingLanes lanes, BlockScheduler scheduler, RolloutBlock block
) except -1 nogil:
    cdef Py_ssize_t row_count, quota = block.quota
    cdef Py_ssize_t max_chunk_rows = OPENING_ROWS + scheduler.max_steps
    cdef Py_ssize_t spare_rows = scheduler.block_step_limit // LANES - max_chunk_rows
    cdef EpisodeSlice truncated
    lanes.layout = self.layout
    while quota and spare_rows > 0:
        row_count = lanes.count_chunk(&quota, <uint32_t*>block.rollout.scratch, &truncated)
        spare_rows -= row_count
        if truncated.totals.episodes:
            add_totals(&block.totals, truncated.totals)
            scheduler.process_slice(block, truncated)
        poll_interrupt(&block.rollout.poller, row_count * LANES)
    add_totals(&block.totals, sum_counts(self, lanes))
    return 0


cdef EpisodeTotals sum_counts(ReturnCounter self, CountingLanes lanes) noexcept nogil:
    cdef EpisodeTotals totals = EpisodeTotals(0, 0, 0, 0)
    cdef Py_ssize_t distance, reward_index, column, columns = self.layout.column_count
    cdef const uint32_t* counts
    cdef uint32_t count
    for distance in range(lanes.distance_count):
        for reward_index in range(1, self.table.reward_count):
            counts, count = &lanes.counts[(
                distance * self.table.reward_count + reward_index
            ) * columns], 0
            for column in range(columns):
                count += counts[column]
            totals.steps += count
            if distance == 0:
                totals.episodes += count
                totals.reward += count * self.table.rewards[reward_index]
    if self.table.start.first == self.table.state_start.first:
        totals.steps -= totals.episodes
    totals.reward += (totals.steps - totals.episodes) * self.table.step_reward
    return totals


cdef int move_counts(ReturnCounter self, CountingLanes lanes) except -1 nogil:
    cdef Py_ssize_t k, size = lanes.distance_count * self.table.reward_count
    size *= self.layout.column_count
    cdef uint32_t* source = lanes.counts
    cdef uint32_t* destination = <uint32_t*>self.count_buffer.reserve(size * sizeof(uint32_t))
    for k in range(size):
        destination[k], source[k] = destination[k] + source[k], 0
    self.counts, self.distance_count = destination, max(self.distance_count, lanes.distance_count)
    lanes.distance_count = 0
    return 0


cdef inline void add_equal_returns(
    ReturnStats* stats, double g, double count, ScaledFloat weight, bint is_weighted
) noexcept nogil:
    cdef double shift = stats.shift if stats.status == UNSCALED else g
    cdef ReturnStats added
    if is_weighted:
        weight = multiply_scaled(weight, count)
        add_weighted(stats, multiply_scaled(weight, g), weight, get_first_visit_weight())
        stats.visits += count - 1
    else:
        added = ReturnStats(
            count * (g - shift), count * (g - shift) * (g - shift), count, count, shift, 0, UNSCALED
        )
        merge_stats(stats, &added)
