"""The parameters and the data of one update."""

cdef enum UpdateKind:
    SAMPLE_AVERAGE  # on-policy
    STEP_SIZE  # on-policy
    OFF_POLICY_PREDICTION
    OFF_POLICY_CONTROL
    RETRACE
    CUSTOM  # a subclass of Learner overrides apply_update

cdef enum Truncation:
    BOOTSTRAP
    ZERO_TAIL
    SKIP

cdef struct UpdateConfig:
    UpdateKind kind
    double gamma
    bint first_visit
    bint state_values  # V is learnt as well as Q
    Truncation truncation
    StepSize step_size
    double trace  # Retrace's lambda
    ImportanceCoefficients sampling
    const StepCoefficients* coefficients
    bint frozen_target  # OFF_POLICY_CONTROL tests an episode's actions before it updates any value

cdef struct UpdateContext:
    UpdateConfig config
    StepBatch batch
    ValueView view  # the current estimates
    ReturnStats* cells  # the accumulators of Q: view.cells, or one block's local statistics
    ReturnStats* state_cells  # likewise for V
    bint large  # the value table exceeds the CPU cache
    const int32_t* action_of  # cell -> action code
    void* table  # a borrowed reference to the ValueTable, whose lock is held


cdef inline bint repeats_matter(const UpdateConfig* config) noexcept nogil:
    """Return whether the update reads PAIR_REPEAT and STATE_REPEAT.

    A first-visit rule skips repeats, and an every-visit average has no standard error after one.
    """
    if config.kind == OFF_POLICY_PREDICTION:
        return config.first_visit or not config.sampling.weighted
    return config.first_visit or config.kind == SAMPLE_AVERAGE


cdef inline bint allows_local_stats(
    const UpdateConfig* config, Py_ssize_t episode_count, Py_ssize_t truncated_count
) noexcept nogil:
    """Return whether blocks may accumulate separate statistics, given the run's totals so far.

    Local statistics give bootstrapped returns full weight. If a fraction f of the episodes is
    truncated, the bias of a predicted value then decays as n ** (f - 1), so f must be small.
    """
    if config.state_values and config.truncation == BOOTSTRAP:
        if 64 * truncated_count > episode_count:
            return False
    return config.kind in (SAMPLE_AVERAGE, OFF_POLICY_PREDICTION, OFF_POLICY_CONTROL)


cdef inline double get_bootstrap_value(const UpdateContext* context, uint32_t flags) noexcept nogil:
    """Return the estimated return after the TRUNCATED step that has these flags."""
    if context.config.truncation != BOOTSTRAP:
        return 0
    cdef Py_ssize_t row = map_index(context.batch.row_of, flags >> FLAG_BITS)
    if context.config.state_values and context.view.state_cells[row].status != UNVISITED:
        return get_mean(&context.view.state_cells[row])
    return get_best_value(&context.view, row)


cdef inline double compute_return(
    const UpdateContext* context, Step step, double next_return, bint may_be_truncated
) noexcept nogil:
    """Return G_t. `next_return` is G_{t+1}, and is ignored at the last step of an episode."""
    if may_be_truncated and unlikely(step.flags & TRUNCATED):
        return discount_return(
            step.reward, context.config.gamma, get_bootstrap_value(context, step.flags)
        )
    return discount_return(
        step.reward, get_coefficients(context.config.coefficients, step).gamma, next_return
    )
