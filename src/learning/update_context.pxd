"""The parameters and the data of one update."""

cdef enum Truncation:
    BOOTSTRAP
    ZERO_TAIL
    SKIP

cdef struct UpdateConfig:
    double gamma
    bint first_visit
    Truncation truncation
    StepSize step_size
    double trace  # Retrace's lambda
    ImportanceCoefficients sampling
    const StepCoefficients* coefficients
    bint frozen_target  # a greedy target may not change during an episode

    # The capabilities that a rule declares. Its callers read only these.
    bint state_values  # it learns V as well as Q
    bint is_mergeable  # it averages, so that blocks may accumulate separate statistics
    bint needs_behaviour  # it reads batch.behaviour
    bint needs_target  # it reads batch.target, the probabilities of a fixed strategy
    bint has_greedy_target  # the caller may pass the frozen greedy policy as batch.target
    bint maximizes  # over the legal actions, so it reads batch.masks and the argmax cache
    bint reads_repeats  # PAIR_REPEAT and STATE_REPEAT
    bint counts_transitions  # into the table, whose values it leaves to a planner
    bint may_raise  # so the caller must be able to undo the update

cdef struct UpdateContext:
    UpdateConfig config
    StepBatch batch
    MaskView final_masks  # unless `by_step`, its rows are indexed like the final states
    ValueView view  # the current estimates
    ReturnStats* cells  # the accumulators of Q: view.cells, or one block's local statistics
    ReturnStats* state_cells  # likewise for V
    bint large  # the value table exceeds the CPU cache
    Py_ssize_t declared_action_count  # 0 if the table has not declared its actions
    void* table  # a borrowed reference to the ValueTable, whose lock is held


cdef inline double get_bootstrap_value(
    const UpdateContext* context, Py_ssize_t t, uint32_t flags
) noexcept nogil:
    """Return the estimated return after the TRUNCATED step `t`, which has these flags."""
    if context.config.truncation != BOOTSTRAP:
        return 0
    cdef Py_ssize_t row = map_index(context.batch.row_of, flags >> FLAG_BITS)
    if context.config.state_values and context.view.state_cells[row].status != UNVISITED:
        return get_mean(&context.view.state_cells[row])
    cdef const MaskView* masks = &context.final_masks
    cdef ActionMask mask = ActionMask(masks.table, masks.column_of)
    if masks.table:
        mask.flags += masks.column_count * (
            masks.indices[t] if masks.by_step else <int32_t>(flags >> FLAG_BITS)
        )
    cdef GreedyChoice best = find_best_legal_action(&context.view, row, mask)
    return 0 if best.cell == NO_CELL else best.value


cdef inline double compute_return(
    const UpdateContext* context, Py_ssize_t t, Step step, double next_return, bint may_be_truncated
) noexcept nogil:
    """Return G_t. `next_return` is G_{t+1}, and is ignored at the last step of an episode."""
    if may_be_truncated and unlikely(step.flags & TRUNCATED):
        return discount_return(
            step.reward, context.config.gamma, get_bootstrap_value(context, t, step.flags)
        )
    return discount_return(
        step.reward, get_coefficients(context.config.coefficients, step).gamma, next_return
    )
