"""Merging of return statistics."""

RETURN_STATS_DTYPE = np.dtype(
    [(name, np.float64) for name in ("deviations", "squares", "weight", "visits", "shift")]
    + [("scale", np.int32), ("status", np.int32)]
)


cdef void init_local_stats(
    ReturnStats* local_stats, const ReturnStats* cells, Py_ssize_t count
) noexcept nogil:
    """Create empty statistics with the shifts of `cells`, so that merging is plain addition."""
    cdef Py_ssize_t k
    for k in range(count):
        local_stats[k] = ReturnStats(0, 0, 0, 0, 0, 0, UNVISITED)
        if cells[k].status == UNSCALED:
            local_stats[k].shift, local_stats[k].status = cells[k].shift, UNSCALED


cdef void merge_stats(ReturnStats* stats, const ReturnStats* other) noexcept nogil:
    """Add the returns that `other` summarises to `stats`."""
    if stats.status == other.status == UNSCALED and stats.shift == other.shift:
        stats.deviations += other.deviations
        stats.squares += other.squares
        stats.weight += other.weight
        stats.visits += other.visits
        return
    cdef double visits = stats.visits + other.visits
    if other.status == UNVISITED or (other.weight == 0 and stats.status != UNVISITED):
        stats.visits = visits
        return
    if stats.weight == 0:
        stats[0] = other[0]
        stats.visits = visits
        update_status(stats)
        return
    cdef ScaledFloat own_weight = normalize_scaled(stats.weight, stats.scale)
    cdef ScaledFloat other_weight = normalize_scaled(other.weight, other.scale)
    cdef ScaledFloat weight = add_scaled(own_weight, other_weight)
    cdef double own_share = convert_to_double(
        own_weight.mantissa / weight.mantissa, own_weight.scale - weight.scale
    )
    cdef double share = convert_to_double(
        other_weight.mantissa / weight.mantissa, other_weight.scale - weight.scale
    )
    cdef double start = get_mean(stats), end = get_mean(other)
    cdef double squares = (
        compute_squared_error(stats)
        + compute_squared_error(other)
        + (end - start) ** 2 * stats.weight * share
    )
    if share > own_share:  # interpolating from the larger weight minimises rounding error
        start, end, share = end, start, own_share
    stats.weight, stats.scale = weight.mantissa, weight.scale
    stats.visits = visits
    assign_value(stats, start + (share * end - share * start))
    stats.squares = squares


cdef void merge_return(
    ReturnStats* stats, double g, double weight, int scale, double variance_nan_flag
) noexcept nogil:
    cdef ScaledFloat mass = normalize_scaled(weight, scale)
    cdef ReturnStats single = ReturnStats(
        0, variance_nan_flag, mass.mantissa, 1, g, mass.scale, NEEDS_MERGE
    )
    merge_stats(stats, &single)


cdef bint merge_huge_return(ReturnStats* stats, double mantissa, int scale) noexcept nogil:
    """Add a return that may overflow a double. Return False if the mean overflows too."""
    cdef ScaledFloat part = divide_scaled(ScaledFloat(mantissa, scale), stats.visits + 1)
    cdef double old_part = get_mean(stats) * (stats.visits / (stats.visits + 1))
    cdef double mean = old_part + convert_to_double(part.mantissa, part.scale)
    if not isfinite(mean):
        return False
    merge_return(stats, 0, 1, 0, NAN)
    assign_value(stats, mean)
    return True
