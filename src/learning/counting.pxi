"""The update of certainty equivalence: count each transition."""


cdef class CountingRule(UpdateRule):
    """With an `explorer`, it counts into that explorer's table, and lets it plan when due."""

    cdef Explorer explorer

    def __cinit__(self, *_, Explorer explorer=None):
        self.explorer = explorer
        self.config.counts_transitions = True

    cdef int init_context(
        self, UpdateContext* context, ValueTable table, Buffer step_size_cache
    ) except -1:
        if self.explorer is None:
            bind_counts(table)
        elif self.explorer.table is table:
            self.explorer.bind_table()
        else:
            raise ValueError(f"policy must be the explorer's table, got {table!r}")
        return UpdateRule.init_context(self, context, table, step_size_cache)

    cdef Py_ssize_t apply(self, const UpdateContext* context) except -1 nogil:
        if self.explorer is None:
            (<TransitionCounts>(<ValueTable>context.table).transitions).add_batch(
                &context.batch, context.view.state_of
            )
        else:
            self.explorer.observe_batch(&context.batch)
            if self.explorer.step_count >= self.explorer.next_plan_at:
                self.explorer.plan()
        return context.batch.size

    cdef void record_mask(self, ActionRow actions) noexcept nogil:
        if self.explorer is not None:
            self.explorer.record_mask(actions)
