"""Training on the engine.

A short batch is learnt episode by episode, exactly as by `learner(episode, policy)`. In a long one,
a learner that averages lets each block accumulate local statistics, which are then merged.
"""

cdef enum:
    STEPS_PER_LOCAL_ENTRY = 8  # the work that amortises initialising and merging one
    MAX_LOCAL_ENTRIES = 1 << 17
    MIN_SCHEDULE_UPDATES = 128  # of a changing epsilon, in a run


cpdef Py_ssize_t get_schedule_index(
    Py_ssize_t size, double episodes, double total_episodes, double steps, double total_steps
) noexcept nogil:
    """Return which of `size` epsilons, evenly spaced over a run, applies to the next episode."""
    cdef double progress = max((episodes + 0.5) / total_episodes, steps / total_steps)
    return <Py_ssize_t>min(progress * size, size - 1.0) if progress > 0 and size > 0 else 0


cdef class Trainer(BlockScheduler):
    """`target` is as for PairProbabilities, and `improve_every` is 0 for adaptive rounds.

    Checkpoint k is passed when the episodes reach `checkpoint_episodes[k]` or the steps reach
    `checkpoint_steps[k]`. Either may be None. The last checkpoint ends the run.
    """

    cdef StateActionSpace space
    cdef ValueTable table
    cdef SpaceMapping mapping
    cdef Learner learner
    cdef LearnerConfig config
    cdef UpdateContext context
    cdef Buffer step_size_cache
    cdef int32_t[::1] mask_columns
    cdef Py_ssize_t writes_seen  # by the table's lock, to detect changes from outside
    cdef PairProbabilities target  # None for an on-policy learner
    cdef readonly Py_ssize_t usable_steps  # those with a nonzero weight

    cdef PolicyImprover improver  # None if neither the behaviour nor the target follows the values
    cdef Py_ssize_t improve_every, round_remaining
    cdef double round_length
    cdef bint uses_local_stats  # in the current batch
    cdef ReturnCounter counter  # None for a simulator
    cdef bint is_counting  # in the current batch

    cdef const double[::1] epsilons
    cdef const int64_t[:, ::1] checkpoints  # [checkpoint, episodes or steps]
    cdef readonly Py_ssize_t checkpoints_passed
    cdef double[:, ::1] history_rows
    cdef Py_ssize_t history_size

    def __cinit__(
        self,
        sampler,
        max_steps,
        seed,
        thread_pool,
        Learner learner not None,
        ValueTable table not None,
        target,
        epsilons,
        Py_ssize_t improve_every,
        checkpoint_episodes,
        checkpoint_steps=None,
        *_,
    ):
        cdef LearnerConfig config = <LearnerConfig?>learner._config
        self.space, self.table, self.learner = self.sampler.space, table, learner
        self.mapping = SpaceMapping(self.space, table)
        checkpoints = np.empty(
            (len(checkpoint_steps if checkpoint_episodes is None else checkpoint_episodes), 2),
            np.int64,
        )
        for column, counts in enumerate([checkpoint_episodes, checkpoint_steps]):
            checkpoints[:, column] = INT64_MAX if counts is None else counts
        self.checkpoints, self.history_rows = checkpoints, np.zeros((len(checkpoints), 3))
        self.epsilons = np.array(epsilons, np.float64)
        if not (len(checkpoints) and len(self.epsilons)) or min(
            improve_every, checkpoints.min()
        ) < 0:
            raise ValueError(f"invalid {checkpoints=}, {epsilons=} or {improve_every=}")
        cdef Py_ssize_t k
        for k in range(len(self.epsilons)):
            if not 0 <= self.epsilons[k] <= 1:
                raise ValueError(f"epsilon must be between 0 and 1, got {self.epsilons[k]}")
        self.improve_every, self.round_length = improve_every, 1
        if not self.sampler.fixed or config.config.kind == OFF_POLICY_CONTROL:
            self.improver = PolicyImprover(self.sampler, config.config.kind == OFF_POLICY_CONTROL)
            self.improver.context, self.target = &self.context, self.improver.target
        if config.config.kind == OFF_POLICY_PREDICTION:
            self.target = PairProbabilities(self.space, target)
        if isinstance(self.sampler.source, CompiledMDP):
            self.counter = ReturnCounter(self.sampler)
        if config.config.state_values:
            learner._last_policy = table

    @property
    def history(self):
        """Rows of the episodes, steps and reward so far, at the checkpoints passed."""
        return self.history_rows.base[:self.history_size]

    def advance(self, bint pause_at_checkpoints):
        """Train for about 25 ms. The policy is consistent and unlocked whenever this returns."""
        self.table.lock.enter(True)
        try:
            self.begin()
            self.attach()
            with nogil:
                while self.checkpoints_passed < self.checkpoints.shape[0]:
                    if train_batch(self, pause_at_checkpoints):
                        break
            self.running = False
        finally:
            self.table.lock.leave()

    def count_unvisited(self):
        """Count the legal pairs of a table's reachable states that have not been learnt."""
        cdef Py_ssize_t pair, count = 0
        if not (self.mapping.state_count and isinstance(self.sampler.source, CompiledMDP)):
            return None
        cdef CompiledMDP mdp = self.sampler.source
        self.table.lock.enter(False)
        for pair in range(self.space.state_count * self.space.action_count):
            count += (mdp.reachable[self.space.state_of[pair]] & self.space.legal[pair]) and (
                self.table.view.cells[map_index(self.mapping.cell_of, pair)].status == UNVISITED
            )
        self.table.lock.leave()
        return count

    cdef int attach(self) except -1:
        """Read again whatever a callback or another thread may have changed since `advance`."""
        cdef bint was_changed = self.writes_seen and self.table.lock.writes != self.writes_seen + 1
        self.writes_seen = self.table.lock.writes
        if self.config is not self.learner._config:
            self.config, self.step_size_cache = <LearnerConfig?>self.learner._config, Buffer()
        self.mask_columns = None
        self.extend_space()
        if was_changed and self.improver is not None:
            self.improver.all_dirty = True
            self.improver.improve()
        return 0

    cdef int extend_space(self) except -1:
        cdef UpdateContext* context = &self.context
        self.sampler.extend()
        self.mapping.extend()
        if self.target is not None:
            self.target.extend()
        self.config.init_context(context, self.table, self.step_size_cache)
        context.batch = make_step_batch(NULL, 0)
        context.batch.cell_of, context.batch.row_of = self.mapping.cell_of, self.mapping.row_of
        if self.target is not None:
            context.batch.target = ProbabilityView(self.target.values, False)
        if context.config.kind == OFF_POLICY_CONTROL and self.improve_every != 1:
            # With the greedy target frozen for a round, control is prediction.
            context.config.kind = OFF_POLICY_PREDICTION
        if context.config.kind == SAMPLE_AVERAGE and context.config.state_values:
            if self.sampler.exploring_starts:
                # The first action is not the strategy's, so V needs that step's importance ratio.
                # All other ratios are 1, so Q remains a plain average.
                context.config.kind, context.config.sampling.weighted = OFF_POLICY_PREDICTION, False
        if self.space.has_illegal_actions:
            if self.mask_columns is None:
                self.mask_columns = map_mask_columns(self.table, self.space.actions)
            context.batch.masks = MaskView(
                self.space.legal,
                self.space.action_count,
                self.space.state_of,
                False,
                &self.mask_columns[0],
            )
        self.learner.prepare_update(context, self.table)
        if self.improver is not None:
            self.improver.extend()
        return 0

    cdef int play_batch(self, Py_ssize_t quota) except -1 nogil:
        """Sample and learn from 1 to `quota` episodes. Return 1 to return to Python."""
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
        elif self.context.config.truncation == BOOTSTRAP or self.space.vocabulary is None:
            # Local statistics bootstrap from the values, and are sized by the states, of the
            # previous batch.
            quota = min(quota, 1 + (done // 64 if self.totals.truncated else done))

        cdef Py_ssize_t entries = self.table.pairs.count
        entries += self.table.rows * self.context.config.state_values
        self.uses_local_stats = (
            allows_local_stats(&self.context.config, done, self.totals.truncated)
            and entries <= MAX_LOCAL_ENTRIES
            and quota * self.mean_length >= STEPS_PER_LOCAL_ENTRY * entries
            and quota > 1
        )
        cdef Py_ssize_t min_steps = 8 * STEPS_PER_LOCAL_ENTRY * entries * self.uses_local_stats
        cdef int due = self.run_batch(quota, min_steps, self.uses_local_stats)
        if self.is_counting:
            self.usable_steps += self.counter.apply_counts(&self.context)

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
        self.is_counting = self.uses_local_stats and self.counter is not None
        self.is_counting = self.is_counting and self.counter.prepare(
            self, &self.context, episodes, steps
        )
        return BlockScheduler.prepare_batch(
            self, episodes * (not self.is_counting), steps * (not self.is_counting)
        )

    cdef int play_block(self, RolloutBlock block) except -1 nogil:
        if self.is_counting:
            self.counter.play_block(self, block)
        return BlockScheduler.play_block(self, block)

    cdef int learn_slice(self, EpisodeSlice played) except -1 nogil:
        """Apply the learner directly to the value table. The caller updates `totals`."""
        self.usable_steps += apply_to_slice(
            self, &self.context, played, <RolloutBlock>self.blocks[0]
        )
        if self.improver is not None:
            self.improver.mark_dirty_states(self.context.batch.steps, self.context.batch.size)
        return 0

    cdef int process_slice(self, RolloutBlock block, EpisodeSlice played) except -1 nogil:
        if not self.uses_local_stats:
            return block.keep(played)
        cdef UpdateContext context = self.context
        attach_local_stats(self, block, &context)
        block.usable_steps += apply_to_slice(self, &context, played, block)
        return 0

    cdef int reduce_block(self, RolloutBlock block) except -1 nogil:
        if not self.uses_local_stats:
            return self.learn_slice(EpisodeSlice(block.kept_steps(), block.totals))
        cdef Py_ssize_t k
        if self.is_counting:
            self.counter.reduce_block(block)
        for k in range(block.local_pair_count):
            merge_stats(&self.context.cells[k], <ReturnStats*>block.local_stats_buffer.data + k)
        for k in range(block.local_state_count):
            merge_stats(
                &self.context.state_cells[k], <ReturnStats*>block.state_stats_buffer.data + k
            )
        self.context.view.epoch = self.table.view.epoch = self.table.view.epoch + 1
        self.usable_steps += block.usable_steps
        block.local_pair_count = block.local_state_count = block.usable_steps = 0
        if self.improver is not None:
            self.improver.all_dirty = True
        return 0


cdef int train_batch(Trainer self, bint pause_at_checkpoints) except -1 nogil:
    cdef const int64_t* budget = &self.checkpoints[self.checkpoints.shape[0] - 1, 0]
    cdef Py_ssize_t quota = self.checkpoints[self.checkpoints_passed, 0] - self.totals.episodes
    cdef Py_ssize_t size = self.epsilons.shape[0], passed = self.checkpoints_passed
    self.step_limit = self.checkpoints[passed, 1]
    if not self.sampler.fixed:
        self.sampler.set_epsilon(
            self.epsilons[get_schedule_index(
                size, self.totals.episodes, budget[0], self.totals.steps, budget[1]
            )]
        )
        if size > 1:
            quota = min(quota, budget[0] // MIN_SCHEDULE_UPDATES + 1)
            self.step_limit = min(
                self.step_limit, self.totals.steps + budget[1] // MIN_SCHEDULE_UPDATES + 1
            )
    cdef int due = self.play_batch(quota) if quota > 0 else 0

    while self.checkpoints_passed < self.checkpoints.shape[0] and (
        self.totals.episodes >= self.checkpoints[self.checkpoints_passed, 0]
        or self.totals.steps >= self.checkpoints[self.checkpoints_passed, 1]
    ):
        self.checkpoints_passed += 1
    if self.checkpoints_passed == passed:
        return due
    cdef double* row = &self.history_rows[self.history_size, 0]
    row[0], row[1], row[2] = self.totals.episodes, self.totals.steps, self.totals.reward
    self.history_size += 1
    return due | pause_at_checkpoints


cdef int attach_local_stats(
    Trainer self, RolloutBlock block, UpdateContext* context
) except -1 nogil:
    """Direct `context` to the block's statistics, initialising any entries that they lack."""
    cdef Py_ssize_t count = self.table.pairs.count, first = block.local_pair_count
    context.cells = <ReturnStats*>block.local_stats_buffer.reserve(count * sizeof(ReturnStats))
    init_local_stats(context.cells + first, context.view.cells + first, count - first)
    block.local_pair_count = count
    if context.config.state_values:
        count, first = self.table.rows, block.local_state_count
        context.state_cells = <ReturnStats*>block.state_stats_buffer.reserve(
            count * sizeof(ReturnStats)
        )
        init_local_stats(
            context.state_cells + first, context.view.state_cells + first, count - first
        )
        block.local_state_count = count
    return 0


cdef Py_ssize_t apply_to_slice(
    Trainer self, UpdateContext* context, EpisodeSlice played, RolloutBlock scratch
) except -1 nogil:
    """Describe the slice in `context.batch`, apply the update, and return the usable steps."""
    cdef StepBatch* batch = &context.batch
    cdef Py_ssize_t size = played.totals.steps
    cdef double* probabilities
    if played.totals.truncated and context.config.truncation == SKIP:
        size = drop_truncated_episodes(played.steps, size)
    batch.steps, batch.size, batch.has_truncation = played.steps, size, played.totals.truncated > 0
    batch.has_zero_target_probability = (
        self.target is not None and self.mean_length > STEPS_WORTH_SKIPPING
    )
    batch.repeats = self.space.revisits and repeats_matter(&context.config)
    if batch.repeats:
        mark_repeated_steps(self, played.steps, size, scratch)
    if context.config.kind in (OFF_POLICY_PREDICTION, OFF_POLICY_CONTROL):
        if self.sampler.fixed and not self.sampler.exploring_starts:
            batch.behaviour = ProbabilityView(self.sampler.greedy.values, False)
        else:
            probabilities = <double*>scratch.number_buffer.reserve(2 * size * sizeof(double))
            self.sampler.write_probabilities(
                played.steps, size, probabilities, self.sampler.exploring_starts
            )
            batch.behaviour = ProbabilityView(probabilities, True)
            if self.target is None:
                self.sampler.write_probabilities(played.steps, size, probabilities + size, False)
                batch.target = ProbabilityView(probabilities + size, True)
    return self.learner.apply_update(context)


cdef int mark_repeated_steps(
    Trainer self, Step* steps, Py_ssize_t size, RolloutBlock scratch
) except -1 nogil:
    cdef const int32_t* pair_keys = NULL
    cdef const int32_t* state_keys = self.space.state_of
    cdef Py_ssize_t key_count = self.space.state_count * self.space.action_count
    if self.space.repeats_labels:
        pair_keys, state_keys = self.mapping.cell_of, self.mapping.row_of_pair
        key_count = max(self.table.pairs.count, self.table.rows)
    scratch.visit_epochs.seen = <int64_t*>scratch.epoch_buffer.reserve(key_count * sizeof(int64_t))
    scratch.visit_epochs.is_large = self.context.large
    mark_repeats(steps, size, pair_keys, PAIR_REPEAT, &scratch.visit_epochs)
    if self.context.config.state_values:
        mark_repeats(steps, size, state_keys, STATE_REPEAT, &scratch.visit_epochs)
    return 0


cdef Py_ssize_t drop_truncated_episodes(Step* steps, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t begin, end = 0, kept = 0
    while end < size:
        begin, end = end, find_episode_end(steps, size, end)
        if not steps[begin].flags & TRUNCATED:
            memmove(&steps[kept], &steps[begin], (end - begin) * sizeof(Step))
            kept += end - begin
    return kept
