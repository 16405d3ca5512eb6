cdef struct EpisodeTotals:
    Py_ssize_t episodes
    Py_ssize_t steps
    Py_ssize_t truncated
    double reward

cdef struct EpisodeSlice:  # whole episodes in batch order, the most recent first
    Step* steps
    EpisodeTotals totals


cdef inline void add_totals(EpisodeTotals* totals, EpisodeTotals increment) noexcept nogil:
    totals.episodes += increment.episodes
    totals.steps += increment.steps
    totals.truncated += increment.truncated
    totals.reward += increment.reward


cdef EpisodeSlice compute_totals(Step* steps, Py_ssize_t size) noexcept nogil
