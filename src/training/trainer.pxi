"""Training on the engine, in rounds during which the behaviour is frozen."""

cdef enum:
    STEPS_PER_LOCAL_ENTRY = 8  # the work that amortises initialising and merging one
    MAX_LOCAL_ENTRIES = 1 << 17
    MIN_EPISODES_PER_TRUNCATION = 64  # for local statistics that predict from bootstrapped returns
    MIN_SCHEDULE_UPDATES = 128  # of a changing epsilon, in a run


cpdef Py_ssize_t get_schedule_index(
    Py_ssize_t size, double episodes, double total_episodes, double steps, double total_steps
) noexcept nogil:
    """Return which of `size` epsilons, evenly spaced over a run, applies to the next episode."""
    cdef double progress = max((episodes + 0.5) / total_episodes, steps / total_steps)
    return <Py_ssize_t>min(progress * size, size - 1.0) if progress > 0 and size > 0 else 0


cdef class Trainer(BlockScheduler):
    """The `Backend` of the engine. It passes checkpoints without returning to Python.

    `updates` lists (learner, table): optionally one that counts transitions, then the one whose
    values the behaviour follows. `target` is as for PairProbabilities. `epsilons` are evenly spaced
    over `budget`, which is (episodes, steps). `improve_every` is 0 for adaptive rounds.
    """

    cdef StateActionSpace space
    cdef TableUpdater updater
    cdef TableUpdater transition_counter  # None if there is only one update
    cdef readonly bint has_stopped

    cdef PolicyImprover improver  # None if neither the behaviour nor the target follows the values
    cdef Py_ssize_t improve_every, round_remaining
    cdef double round_length
    cdef bint uses_local_stats  # in the current batch
    cdef ReturnCounter return_counter  # None for a simulator
    cdef bint is_counting  # in the current batch

    cdef const double[::1] epsilons
    cdef Py_ssize_t total_episodes, total_steps

    def __cinit__(
        self,
        sampler,
        max_steps,
        seed,
        thread_pool,
        updates,
        target,
        epsilons,
        Py_ssize_t improve_every,
        budget,
        **_,
    ):
        *counters, (learner, table) = updates
        self.space = self.sampler.space
        self.updater = TableUpdater(self.sampler, learner, table, target)
        if counters:
            [(learner, table)] = counters
            self.transition_counter = TableUpdater(self.sampler, learner, table, None)
        self.total_episodes, self.total_steps = budget
        self.epsilons = np.array(epsilons, np.float64)
        if not len(self.epsilons) or min(improve_every, self.total_episodes, self.total_steps) < 0:
            raise ValueError(f"invalid {budget=}, {epsilons=} or {improve_every=}")
        cdef Py_ssize_t k
        for k in range(len(self.epsilons)):
            if not 0 <= self.epsilons[k] <= 1:
                raise ValueError(f"epsilon must be between 0 and 1, got {self.epsilons[k]}")
        self.improve_every = improve_every
        self.round_length = 1
        # Rounds of one episode leave the greedy target to the rule, as the book does.
        cdef bint freezes_target = (
            self.updater.learner.rule.config.has_greedy_target and improve_every != 1
        )
        if freezes_target or not self.sampler.fixed:
            self.improver = PolicyImprover(self.sampler, freezes_target)
            self.improver.context = &self.updater.context
        if freezes_target:
            self.updater.target = self.improver.target
        if self.sampler.source.has_table:
            self.return_counter = ReturnCounter(self.sampler)

    def get_totals(self):
        """Return the episodes, steps, truncated episodes, reward and usable steps so far."""
        cdef EpisodeTotals totals = self.totals
        cdef Py_ssize_t usable_steps = self.updater.usable_steps
        return totals.episodes, totals.steps, totals.truncated, totals.reward, usable_steps

    def advance(self, const int64_t[:, ::1] checkpoints not None):
        """Train for about 25 ms. The tables are consistent and unlocked whenever this returns."""
        if len(checkpoints) == 0 or checkpoints.shape[1] != 2:
            raise ValueError(f"checkpoints must have shape (n, 2), got {np.shape(checkpoints)}")
        self.updater.table.lock.enter(True)
        try:
            if self.transition_counter is None:
                return pass_checkpoints(self, checkpoints)
            self.transition_counter.table.lock.enter(True)
            try:
                self.transition_counter.reload()
                return pass_checkpoints(self, checkpoints)
            finally:
                self.transition_counter.table.lock.leave()
        finally:
            self.updater.table.lock.leave()

    cdef int extend_space(self) except -1:
        self.sampler.extend_states()
        self.updater.extend_states()
        if self.transition_counter is not None:
            self.transition_counter.extend_states()
        if self.improver is not None:
            self.improver.extend_states()
        return 0

    cdef int sample_batch(self, Py_ssize_t quota) except -1 nogil:
        """Sample and learn from 1 to `quota` episodes. Return 1 to return to Python."""
        cdef const UpdateConfig* config = &self.updater.context.config
        cdef Py_ssize_t done = self.totals.episodes
        # An adaptive round ends at a checkpoint within this distance, which saves a small batch.
        cdef Py_ssize_t slack = 0 if self.improve_every else <Py_ssize_t>self.round_length // 3
        if self.improver is not None:
            if self.round_remaining == 0:
                self.round_remaining = self.improve_every or <Py_ssize_t>self.round_length
            if quota > self.round_remaining + slack:
                quota = self.round_remaining
        elif self.improve_every:
            quota = min(quota, self.improve_every)
        elif config.truncation == BOOTSTRAP or self.space.vocabulary is None:
            # Local statistics bootstrap from the values, and are sized by the states, of the
            # previous batch.
            quota = min(quota, 1 + (done // 64 if self.totals.truncated else done))

        cdef Py_ssize_t entries = self.updater.table.pairs.count
        entries += self.updater.table.rows * config.state_values
        self.uses_local_stats = (
            allows_local_stats(self)
            and entries <= MAX_LOCAL_ENTRIES
            and quota * self.mean_length >= STEPS_PER_LOCAL_ENTRY * entries
            and quota > 1
        )
        self.updater.has_long_episodes = self.mean_length > STEPS_WORTH_SKIPPING
        cdef Py_ssize_t min_steps = 8 * STEPS_PER_LOCAL_ENTRY * entries * self.uses_local_stats
        cdef int due = self.run_batch(quota, min_steps, self.uses_local_stats)
        if self.is_counting:
            self.updater.usable_steps += self.return_counter.apply_counts(&self.updater.context)

        if self.improver is not None:
            self.round_remaining -= self.totals.episodes - done
            if self.round_remaining <= slack:
                self.round_remaining = 0
                self.round_length = adapt_round_length(
                    self.round_length,
                    self.improver.improve(),
                    self.space.state_count,
                    self.totals.episodes,
                )
        return due

    cdef int prepare_batch(self, double episodes, double steps) except -1 nogil:
        self.is_counting = (
            self.uses_local_stats
            and self.return_counter is not None
            and self.return_counter.prepare_tables(self, &self.updater.context, episodes, steps)
        )
        return BlockScheduler.prepare_batch(
            self, episodes * (not self.is_counting), steps * (not self.is_counting)
        )

    cdef int sample_block(self, RolloutBlock block) except -1 nogil:
        if self.is_counting:
            self.return_counter.sample_block(self, block)
        return BlockScheduler.sample_block(self, block)

    cdef int process_slice(self, RolloutBlock block, EpisodeSlice episode_slice) except -1 nogil:
        if self.uses_local_stats:
            return self.updater.accumulate_slice(episode_slice, block)
        return block.store_steps(episode_slice)

    cdef int reduce_block(self, RolloutBlock block) except -1 nogil:
        if self.uses_local_stats:
            if self.is_counting:
                self.return_counter.reduce_block(block)
            self.updater.merge_block(block)
            if self.improver is not None:
                self.improver.all_dirty = True
            return 0
        cdef EpisodeSlice episode_slice = EpisodeSlice(block.get_stored_steps(), block.totals)
        if self.transition_counter is not None:
            self.transition_counter.learn_slice(episode_slice, <RolloutBlock>self.blocks[0])
        self.updater.learn_slice(episode_slice, <RolloutBlock>self.blocks[0])
        if self.improver is not None:
            self.improver.mark_dirty_states(episode_slice.steps, self.updater.context.batch.size)
        return 0


cdef inline bint allows_local_stats(Trainer self) noexcept nogil:
    """Return whether blocks may accumulate separate statistics, given the totals so far.

    Local statistics give bootstrapped returns full weight. If a fraction f of the episodes is
    truncated, the bias of a predicted value then decays as n ** (f - 1), so f must be small.
    """
    cdef const UpdateConfig* config = &self.updater.context.config
    if config.state_values and config.truncation == BOOTSTRAP:
        if MIN_EPISODES_PER_TRUNCATION * self.totals.truncated > self.totals.episodes:
            return False
    return config.is_mergeable and self.transition_counter is None


cdef object pass_checkpoints(Trainer self, const int64_t[:, ::1] checkpoints):
    """Return (episodes, steps, reward) at each checkpoint that was passed before the last batch."""
    cdef double[:, ::1] rows = np.empty((len(checkpoints), 3))
    cdef Py_ssize_t k, passed_count = 0, reached_count = 0
    self.begin()
    cdef bint has_changed = self.updater.reload()
    self.extend_space()
    if has_changed and self.improver is not None:
        self.improver.all_dirty = True
        self.improver.improve()
    with nogil:
        while not train_batch(self, checkpoints[passed_count, 0], checkpoints[passed_count, 1]):
            while reached_count < checkpoints.shape[0] and (
                self.totals.episodes >= checkpoints[reached_count, 0]
                or self.totals.steps >= checkpoints[reached_count, 1]
            ):
                reached_count += 1
            if reached_count == checkpoints.shape[0]:
                break
            for k in range(passed_count, reached_count):
                rows[k, 0], rows[k, 1] = self.totals.episodes, self.totals.steps
                rows[k, 2] = self.totals.reward
            passed_count = reached_count
    self.running = False
    return rows.base[:passed_count]


cdef int train_batch(Trainer self, Py_ssize_t episodes, Py_ssize_t steps) except -1 nogil:
    """Train toward these totals, with the scheduled epsilon. Return 1 to return to Python."""
    cdef Py_ssize_t size = self.epsilons.shape[0], quota = max(episodes, 0) - self.totals.episodes
    self.step_limit = max(steps, 0)
    if not self.sampler.fixed:
        self.sampler.set_epsilon(
            self.epsilons[get_schedule_index(
                size, self.totals.episodes, self.total_episodes, self.totals.steps, self.total_steps
            )]
        )
        if size > 1:
            quota = min(quota, self.total_episodes // MIN_SCHEDULE_UPDATES + 1)
            self.step_limit = min(
                self.step_limit, self.totals.steps + self.total_steps // MIN_SCHEDULE_UPDATES + 1
            )
    return self.sample_batch(quota) if quota > 0 else 0
