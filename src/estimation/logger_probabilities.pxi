"""Passes over the logged behaviour probabilities."""

# A possible logger keeps this posterior, so that rounding cannot make an action look certain.
cdef double MIN_POSTERIOR = 1e-12


def summarize_probabilities(EpisodeStore store not None):
    """Return the visit count and the smallest and largest logged probability of each pair."""
    if store.probabilities == NULL:
        raise ValueError("store must have logged probabilities")
    result = np.tile([0.0, 1.0, 0.0], (len(store.vocabulary), 1))
    cdef double[:, ::1] rows = result
    cdef double* row
    cdef Py_ssize_t step
    for step in range(store.size):
        row = &rows[store.steps[step].pair, 0]
        row[0] += 1
        row[1] = min(row[1], store.probabilities[step])
        row[2] = max(row[2], store.probabilities[step])
    return result.T.copy()


def compute_mixture_probabilities(
    lengths,
    pairs,
    loggers,
    pair_groups,
    const double[:, ::1] pair_probabilities not None,
    const double[:, :, ::1] logger_transitions not None,
):
    """Return the probability of each action given its history, and the number of inexact steps.

    This is the forward algorithm, with the logger as the hidden variable.
    `pair_probabilities` is [pair, logger], NaN where unknown; a step that needs an unknown entry
    uses its own logger's and is inexact. `logger_transitions` is [group, previous logger, logger],
    where the last previous logger stands for the start of an episode.
    """
    cdef Py_ssize_t logger_count = pair_probabilities.shape[1]
    shape = logger_transitions.shape[1], logger_transitions.shape[2]
    if shape != (logger_count + 1, logger_count):
        raise ValueError(f"logger_transitions does not match {logger_count} loggers: got {shape}")
    cdef const int32_t[::1] groups = copy_indices(
        "pair_groups", pair_groups, 0, len(logger_transitions)
    )
    cdef const int32_t[::1] step_pairs = copy_indices(
        "pairs", pairs, 0, min(len(groups), len(pair_probabilities))
    )
    cdef const int32_t[::1] step_loggers = copy_indices("loggers", loggers, 0, logger_count)
    cdef const int32_t[::1] step_counts = copy_indices("lengths", lengths, 1, len(step_pairs) + 1)
    sizes = int(np.sum(step_counts)), len(step_pairs), len(step_loggers)
    if len(set(sizes)) > 1:
        raise ValueError(f"lengths, pairs and loggers must cover the same steps, got {sizes}")

    cdef double[::1] result = np.empty(len(step_pairs)), joint = np.empty(logger_count)
    cdef double[::1] posterior = np.empty(logger_count + 1)
    cdef Py_ssize_t episode, logger, previous, pair, group, step = 0, inexact_count = 0
    cdef double prior, probability, prior_sum, joint_sum
    cdef bint is_inexact
    for episode in range(len(step_counts)):
        posterior[:] = 0
        posterior[logger_count] = 1
        for _ in range(step_counts[episode]):
            pair, prior_sum, joint_sum, is_inexact = step_pairs[step], 0, 0, False
            group = groups[pair]
            for logger in range(logger_count):
                prior, probability = 0, pair_probabilities[pair, logger]
                for previous in range(logger_count + 1):
                    prior += posterior[previous] * logger_transitions[group, previous, logger]
                if isnan(probability):
                    probability = pair_probabilities[pair, step_loggers[step]]
                    is_inexact |= prior > 0
                joint[logger] = prior * probability
                prior_sum += prior
                joint_sum += joint[logger]
            posterior[:] = 0
            for logger in range(logger_count):
                if joint[logger] > 0:
                    posterior[logger] = max(joint[logger] / joint_sum, MIN_POSTERIOR)
            result[step] = joint_sum / prior_sum
            inexact_count += is_inexact
            step += 1
    return np.asarray(result), inexact_count
