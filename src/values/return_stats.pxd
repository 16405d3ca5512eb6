"""The running statistics of the returns of one pair or state.

The mean is shift + deviations / weight. Summing deviations from an early return needs no division
per step, and stays precise when the returns are large and close together.
"""

cdef enum Status:
    UNVISITED = 0
    NEEDS_MERGE  # weight is 0, or the sums could overflow: returns go through merge_stats
    SCALED
    UNSCALED

cdef struct ReturnStats:
    double deviations  # sum of weight * (return - shift)
    double squares  # sum of (return - shift) ** 2; NaN unless the returns are i.i.d.
    double weight
    double visits
    double shift
    int32_t scale  # of weight and deviations
    int32_t status

cdef struct VisitWeight:
    double count  # 1, or 0 for a repeat under the first-visit rule
    double variance_nan_flag  # 0, or NaN for a counted repeat, which depends on the first visit


cdef inline VisitWeight get_first_visit_weight() noexcept nogil:
    return VisitWeight(1, -0.0)  # the compiler can elide x + -0.0, but not x + 0.0


cdef inline void prefetch_stats(const ReturnStats* stats) noexcept nogil:
    prefetch(&stats.deviations)
    prefetch(&stats.status)  # half of the structs span two cache lines


cdef inline double get_mean(const ReturnStats* stats) noexcept nogil:
    if stats.deviations == 0:
        return stats.shift
    return stats.shift + stats.deviations / stats.weight


cdef inline double compute_squared_error(const ReturnStats* stats) noexcept nogil:
    """Return the sum of squared deviations from the mean."""
    return stats.squares - stats.deviations * (stats.deviations / stats.weight)


cdef inline double compute_standard_error(const ReturnStats* stats) noexcept nogil:
    if stats.visits < 2 or not isfinite(stats.squares):
        return NAN
    return sqrt(max(compute_squared_error(stats), 0.0) / (stats.visits - 1) / stats.visits)


cdef inline void update_status(ReturnStats* stats) noexcept nogil:
    if stats.weight == 0 or fabs(stats.shift) > 1e150:
        stats.status = NEEDS_MERGE
    else:
        stats.status = SCALED if stats.scale else UNSCALED


cdef inline void assign_value(ReturnStats* stats, double new_value) noexcept nogil:
    stats.shift, stats.deviations, stats.squares = new_value, 0, NAN
    update_status(stats)


cdef inline double apply_step_size(ReturnStats* stats, double target, double alpha) noexcept nogil:
    """Q <- Q + alpha (target - Q). Return the new Q."""
    cdef double old = get_mean(stats)
    stats.visits += 1
    stats.weight, stats.scale = stats.visits, 0
    assign_value(stats, old + alpha * (target - old))
    return stats.shift


cdef inline void add_return(ReturnStats* stats, double g, VisitWeight visit) noexcept nogil:
    """Add the return `g` to the sample mean."""
    cdef double deviation = (g - stats.shift) * visit.count
    if likely(stats.status == UNSCALED):
        stats.deviations += deviation
        stats.squares += deviation * deviation + visit.variance_nan_flag
        stats.weight += visit.count
        stats.visits += visit.count
    elif visit.count:
        merge_return(stats, g, 1, 0, visit.variance_nan_flag)


cdef inline bint add_scaled_return(
    ReturnStats* stats, ScaledFloat g, VisitWeight visit
) noexcept nogil:
    """Like `add_return`, for any magnitude. Return False if the mean would overflow."""
    if g.scale <= VANISHING_SCALE:
        add_return(stats, 0, visit)
    elif likely(g.scale <= 1):
        add_return(stats, convert_to_double(g.mantissa, g.scale), visit)
    elif visit.count:
        return merge_huge_return(stats, g.mantissa, g.scale)
    return True


cdef inline void add_weighted(
    ReturnStats* stats, ScaledFloat total, ScaledFloat mass, VisitWeight visit
) noexcept nogil:
    """Add a return with weight `mass` (equation 5.6). `total` is that weight times the return."""
    cdef double weighted = total.mantissa * visit.count, weight = mass.mantissa * visit.count
    cdef double is_counted = one_if_positive(weight)
    cdef bint needs_merge = False
    if unlikely(stats.status != UNSCALED) or total.scale | mass.scale:
        if stats.status >= SCALED and max(mass.scale, total.scale) - stats.scale <= VANISHING_SCALE:
            stats.squares = NAN
            stats.visits += is_counted
            return
        needs_merge = stats.status < SCALED or max(mass.scale, total.scale - 1) > stats.scale
        weighted = convert_to_double(weighted, total.scale - stats.scale)
        weight = convert_to_double(weight, mass.scale - stats.scale)
    # merge_return recomputes the shift. One taken from a return of far lower weight would cause
    # catastrophic cancellation.
    if unlikely(needs_merge or weight > 1024 * stats.weight):
        if is_counted:
            weighted = convert_to_double(total.mantissa / mass.mantissa, total.scale - mass.scale)
            merge_return(stats, weighted, mass.mantissa, mass.scale, NAN)
        return
    stats.deviations += weighted - stats.shift * weight
    stats.squares += NAN  # an addition, so that it vectorises with the adjacent fields
    stats.weight += weight
    stats.visits += is_counted


# Infrequent operations, which are not inlined.
cdef void init_local_stats(
    ReturnStats* local_stats, const ReturnStats* cells, Py_ssize_t count
) noexcept nogil
cdef void merge_stats(ReturnStats* stats, const ReturnStats* other) noexcept nogil
cdef void merge_return(
    ReturnStats* stats, double g, double weight, int scale, double variance_nan_flag
) noexcept nogil
cdef bint merge_huge_return(ReturnStats* stats, double mantissa, int scale) noexcept nogil
