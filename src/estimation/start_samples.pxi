"""The importance-weighted return and the weight of each episode, at its first state."""


def compute_start_samples(
    EpisodeStore store not None,
    const double[::1] target not None,
    bint by_step,
    double gamma,
    ImportanceCoefficients sampling,
):
    """Return mantissas and exponents of shape [2, episode]: weighted returns, then weights.

    `target` is in batch order if `by_step`, and is otherwise indexed by pair.
    """
    cdef StepBatch batch
    if by_step:
        batch = store.batch_by_step(target, None)
    else:
        batch = store.batch(target, None)
    if store.size and batch.behaviour.values == NULL:
        raise ValueError("store must have logged probabilities")
    result = np.empty((2, len(store.lengths))), np.empty((2, len(store.lengths)), np.int64)
    cdef double[:, ::1] mantissas = result[0]
    cdef int64_t[:, ::1] exponents = result[1]
    cdef StepCoefficients[FLAG_COMBINATIONS] coefficients
    cdef Py_ssize_t episode
    cdef ImportanceState importance
    fill_coefficients(coefficients, gamma, sampling, False)
    with nogil:
        for episode in range(store.lengths.shape[0]):
            importance = accumulate_episode(
                &batch, coefficients, store.offsets[episode], store.offsets[episode + 1]
            )
            mantissas[0, episode] = importance.state.weighted_return.mantissa
            mantissas[1, episode] = importance.state.weight_mass.mantissa
            exponents[0, episode] = <int64_t>SCALE_BITS * importance.state.weighted_return.scale
            exponents[1, episode] = <int64_t>SCALE_BITS * importance.state.weight_mass.scale
    return result


cdef inline ImportanceState accumulate_episode(
    const StepBatch* batch, const StepCoefficients* coefficients, Py_ssize_t t, Py_ssize_t end
) noexcept nogil:
    cdef ImportanceState importance = init_importance_state(0)
    cdef double target, behaviour
    cdef Step step
    while t < end:  # fast path, until a value needs a scale
        step = batch.steps[t]
        target = get_probability(batch.target, t, step.pair)
        behaviour = get_probability(batch.behaviour, t, step.pair)
        if not step_back_in_scale(
            &importance, get_coefficients(coefficients, step), step, target / behaviour, False
        ):
            break
        t += 1
    for t in range(t, end):
        step = batch.steps[t]
        target = get_probability(batch.target, t, step.pair)
        behaviour = get_probability(batch.behaviour, t, step.pair)
        step_back(&importance, get_coefficients(coefficients, step), step, target, behaviour)
    return importance
