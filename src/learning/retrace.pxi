"""Retrace(lambda) with a greedy target (Munos et al., 2016)."""


cdef class RetraceRule(UpdateRule):
    def __cinit__(self, *_, double trace, **_parameters):
        self.config.trace = trace
        self.config.maximizes = True

    cdef Py_ssize_t apply(self, const UpdateContext* context) except -1 nogil:
        if context.batch.masks.table:
            return update_batch(context, GENERAL_PATH | MASKED)
        return update_batch(context, GENERAL_PATH)


cdef inline Py_ssize_t update_batch(const UpdateContext* context, int kernel_flags) except -1 nogil:
    """G_{t-1} = R_t + gamma (max_a Q(S_t, a) + c_t (G_t - Q(S_t, A_t))), over the legal a.

    c_t is lambda if A_t is greedy, and otherwise 0.
    """
    cdef StepBatch batch = context.batch
    cdef double[2] traces = [0, context.config.trace]
    cdef ArgmaxCache* argmax
    cdef GreedyChoice best
    cdef ReturnStats* stats
    cdef Py_ssize_t t, cell
    cdef double g = 0, q
    cdef bint is_greedy
    for t in range(batch.size):
        cell = get_step_cell(context, t, kernel_flags)
        stats, argmax = &context.cells[cell], get_argmax_cache(&context.view, cell)
        g = compute_return(context, t, batch.steps[t], g, True)
        # Tested before the update. Afterwards, only high returns would pass, which biases Q upward.
        is_greedy = get_mean(stats) >= find_greedy_choice(context, t, argmax, kernel_flags).value
        if kernel_flags & MASKED:
            is_greedy &= is_legal_cell(context, t, cell)
        q = apply_step_size(stats, g, get_step_size(&context.config.step_size, stats.visits + 1))
        refresh_argmax(&context.view, argmax, cell, q)
        best = find_greedy_choice(context, t, argmax, kernel_flags)
        if kernel_flags & MASKED and best.cell == NO_CELL:
            best.value = q
        g = best.value + traces[is_greedy] * (g - q)
    return batch.size
