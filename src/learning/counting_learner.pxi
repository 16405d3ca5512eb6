"""The update of certainty equivalence: count each transition."""


cdef class CountingLearner(Learner):
    """Steps that are learnt into the table of `_explorer` are counted through that explorer."""

    cdef Explorer _explorer

    def _bind_explorer(self, Explorer explorer not None):
        if self._explorer is not None:
            raise RuntimeError("the learner already has an explorer")
        self._explorer = explorer

    cdef int prepare_update(self, UpdateContext* context, ValueTable table) except -1:
        bind_counts(table)
        if self._explorer is not None and self._explorer.table is table:
            self._explorer.bind_table()
        return 0

    cdef Py_ssize_t apply_update(self, const UpdateContext* context) except -1 nogil:
        if self._explorer is not None and <void*>self._explorer.table == <void*>context.table:
            self._explorer.observe_batch(&context.batch)
            if self._explorer.step_count >= self._explorer.next_plan_at:
                self._explorer.plan()
        else:
            (<TransitionCounts>(<ValueTable>context.table).transitions).add_batch(
                &context.batch, context.view.state_of
            )
        return context.batch.size
