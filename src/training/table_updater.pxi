"""The application of one learner's rule to the engine's episodes.

A short batch is learnt episode by episode, exactly as by `learner(episode, policy)`. In a long one,
a mergeable rule lets each block accumulate local statistics, which are then merged.
"""


@cython.final
@cython.internal
cdef class TableUpdater:
    """Its methods need the lock of `table`. `target` is as for PairProbabilities."""

    cdef ActionSampler sampler
    cdef StateActionSpace space
    cdef Learner learner
    cdef UpdateRule rule
    cdef ValueTable table
    cdef SpaceMapping mapping
    cdef UpdateContext context
    cdef PairProbabilities target  # fixed, or the frozen greedy policy; None if the rule has none
    cdef Buffer step_size_cache
    cdef int32_t[::1] mask_columns
    cdef Py_ssize_t writes_seen  # by the table's lock, to detect changes from outside
    cdef Py_ssize_t usable_steps  # those with a nonzero weight
    cdef bint has_long_episodes

    def __cinit__(
        self, ActionSampler sampler, Learner learner not None, ValueTable table not None, target
    ):
        self.sampler = sampler
        self.space = sampler.space
        self.learner = learner
        self.table = table
        self.mapping = SpaceMapping(self.space, table)
        if learner.rule.config.needs_target:
            self.target = PairProbabilities(self.space, target)
        if learner.rule.config.state_values:
            learner._last_policy = table

    cdef bint reload(self) except -1:
        """Read again what a callback or a thread may have changed. Return whether the table has."""
        cdef bint has_changed = self.writes_seen and self.table.lock.writes != self.writes_seen + 1
        self.writes_seen = self.table.lock.writes
        if self.rule is not self.learner.rule:
            self.rule = self.learner.rule
            self.step_size_cache = Buffer()
        self.mask_columns = None
        return has_changed

    cdef int extend_states(self) except -1:
        """Add the states that the space has gained, and initialise `context`."""
        cdef StepBatch* batch = &self.context.batch
        cdef Py_ssize_t state, first_state = self.mapping.state_count
        self.mapping.extend_states()
        self.rule.init_context(&self.context, self.table, self.step_size_cache)
        batch[0] = make_step_batch(NULL, 0)
        batch.cell_of, batch.row_of = self.mapping.cell_of, self.mapping.row_of
        if self.target is not None:
            self.target.extend_states()
            batch.target = ProbabilityView(self.target.values, False)
        if self.space.has_illegal_actions:
            if self.mask_columns is None:
                self.mask_columns = self.table.map_mask_columns(self.space.actions)
            batch.masks = MaskView(
                self.space.legal,
                self.space.action_count,
                self.space.state_of,
                False,
                &self.mask_columns[0],
            )
            self.context.final_masks = batch.masks
        if self.rule.config.counts_transitions:
            for state in range(first_state, self.space.state_count):
                self.rule.record_mask(self.mapping.get_action_row(state))
        return 0

    cdef int learn_slice(self, EpisodeSlice episode_slice, RolloutBlock scratch) except -1 nogil:
        """Apply the rule directly to the value table."""
        self.usable_steps += self.apply_rule(&self.context, episode_slice, scratch)
        return 0

    cdef int accumulate_slice(self, EpisodeSlice episode_slice, RolloutBlock block) except -1 nogil:
        """Apply the rule to the block's statistics, after initialising the entries they lack."""
        cdef UpdateContext context = self.context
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
        block.usable_steps += self.apply_rule(&context, episode_slice, block)
        return 0

    cdef void merge_block(self, RolloutBlock block) noexcept nogil:
        """Move the block's statistics into the value table."""
        cdef Py_ssize_t k
        for k in range(block.local_pair_count):
            merge_stats(&self.context.cells[k], <ReturnStats*>block.local_stats_buffer.data + k)
        for k in range(block.local_state_count):
            merge_stats(
                &self.context.state_cells[k], <ReturnStats*>block.state_stats_buffer.data + k
            )
        self.context.view.epoch = self.table.view.epoch = self.table.view.epoch + 1
        self.usable_steps += block.usable_steps
        block.local_pair_count = block.local_state_count = block.usable_steps = 0

    cdef Py_ssize_t apply_rule(
        self, UpdateContext* context, EpisodeSlice episode_slice, RolloutBlock scratch
    ) except -1 nogil:
        """Describe the slice in `context.batch`, apply the rule, and return the usable steps."""
        cdef StepBatch* batch = &context.batch
        batch.steps, batch.size = episode_slice.steps, episode_slice.totals.steps
        batch.has_truncation = episode_slice.totals.truncated > 0
        if batch.has_truncation and context.config.truncation == SKIP:
            batch.size = drop_truncated_episodes(episode_slice.steps, batch.size)
        batch.has_zero_target_probability = self.target is not None and self.has_long_episodes
        batch.repeats = self.space.revisits and context.config.reads_repeats
        if batch.repeats:
            self.mark_repeated_steps(episode_slice.steps, batch.size, scratch)
        if context.config.needs_behaviour or (
            context.config.state_values and self.sampler.exploring_starts
        ):
            self.write_probabilities(context, scratch)
        return self.rule.apply(context)

    cdef int write_probabilities(
        self, UpdateContext* context, RolloutBlock scratch
    ) except -1 nogil:
        """Set the batch's behaviour. Without a target, V is learnt for the sampler's strategy."""
        cdef StepBatch* batch = &context.batch
        cdef bint exploring_starts = self.sampler.exploring_starts
        if self.sampler.fixed and not exploring_starts and self.target is not None:
            batch.behaviour = ProbabilityView(self.sampler.greedy.values, False)
            return 0
        cdef double* values = <double*>scratch.number_buffer.reserve(
            2 * batch.size * sizeof(double)
        )
        self.sampler.write_probabilities(batch.steps, batch.size, values, exploring_starts)
        batch.behaviour = ProbabilityView(values, True)
        if self.target is None and context.config.state_values:
            self.sampler.write_probabilities(batch.steps, batch.size, values + batch.size, False)
            batch.target = ProbabilityView(values + batch.size, True)
        return 0

    cdef int mark_repeated_steps(
        self, Step* steps, Py_ssize_t size, RolloutBlock scratch
    ) except -1 nogil:
        cdef VisitEpochs* visit_epochs = &scratch.visit_epochs
        cdef const int32_t* pair_keys = NULL
        cdef const int32_t* state_keys = self.space.state_of
        cdef Py_ssize_t key_count = self.space.state_count * self.space.action_count
        if self.space.repeats_labels:
            pair_keys, state_keys = self.mapping.cell_of, self.mapping.row_of_pair
            key_count = max(self.table.pairs.count, self.table.rows)
        visit_epochs.seen = <int64_t*>scratch.epoch_buffer.reserve(key_count * sizeof(int64_t))
        visit_epochs.is_large = self.context.large
        mark_repeats(steps, size, pair_keys, PAIR_REPEAT, visit_epochs)
        if self.context.config.state_values:
            mark_repeats(steps, size, state_keys, STATE_REPEAT, visit_epochs)
        return 0


cdef Py_ssize_t drop_truncated_episodes(Step* steps, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t begin, end = 0, step_count = 0
    while end < size:
        begin, end = end, find_episode_end(steps, size, end)
        if not steps[begin].flags & TRUNCATED:
            memmove(&steps[step_count], &steps[begin], (end - begin) * sizeof(Step))
            step_count += end - begin
    return step_count
