"""The episode count, truncation count and total reward of a run of steps."""

cdef extern from *:
    """MCX_VARIANTS(mcx_sum_steps)"""
    const Variant sum_steps_variants "mcx_sum_steps_variants"[3]

cdef enum:
    SUMS = 8  # independent partial sums, which vectorise


cdef EpisodeSlice compute_totals(Step* steps, Py_ssize_t size) noexcept nogil:
    cdef EpisodeSlice episode_slice = EpisodeSlice(steps, EpisodeTotals(0, size, 0, 0))
    sum_steps_variants[chosen_variant if size >= 4 * SUMS else 0](&episode_slice)
    return episode_slice


cdef void sum_steps "mcx_sum_steps"(void* episode_slice) noexcept nogil:
    cdef EpisodeTotals* totals = &(<EpisodeSlice*>episode_slice).totals
    cdef const Step* steps = (<EpisodeSlice*>episode_slice).steps
    cdef double[SUMS] rewards
    cdef Py_ssize_t t, k, size = totals.steps
    cdef uint32_t ends = 0, truncations = 0
    for k in range(SUMS):
        rewards[k] = steps[size - 1 - k].reward if k < size % SUMS else 0
    for t in range(size // SUMS):
        for k in range(SUMS):
            rewards[k] += steps[SUMS * t + k].reward
    for k in range(SUMS):
        totals.reward += rewards[k]
    for t in range(size):
        ends += steps[t].flags & EPISODE_END
        truncations += steps[t].flags & TRUNCATED
    totals.episodes, totals.truncated = ends, truncations // TRUNCATED
