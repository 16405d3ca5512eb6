"""The coefficients that depend only on a step's flags. A table lookup replaces branches."""

cdef enum:
    FLAG_COMBINATIONS = 1 << FLAG_BITS

cdef struct ImportanceCoefficients:  # see src/learning/importance_sampling.pxd
    double stop_weight
    double continue_weight
    bint weighted

cdef struct StepCoefficients:
    double gamma  # 0 at an episode's last step, which resets the return
    double stop_weight
    double continue_weight
    double padding  # makes the size a power of two
    VisitWeight pair_visit
    VisitWeight state_visit


cdef inline void fill_coefficients(
    StepCoefficients* coefficients,
    double gamma,
    ImportanceCoefficients sampling,
    bint first_visits_only,
) noexcept nogil:
    cdef VisitWeight first = get_first_visit_weight()
    cdef VisitWeight repeat = VisitWeight(0, 0) if first_visits_only else VisitWeight(1, NAN)
    cdef int flags
    for flags in range(FLAG_COMBINATIONS):
        coefficients[flags].gamma = 0 if flags & EPISODE_END else gamma
        coefficients[flags].stop_weight = 1 if flags & EPISODE_END else sampling.stop_weight
        coefficients[flags].continue_weight = 0 if flags & EPISODE_END else sampling.continue_weight
        coefficients[flags].pair_visit = repeat if flags & PAIR_REPEAT else first
        coefficients[flags].state_visit = repeat if flags & STATE_REPEAT else first


cdef inline const StepCoefficients* get_coefficients(
    const StepCoefficients* coefficients, Step step
) noexcept nogil:
    return &coefficients[step.flags & (FLAG_COMBINATIONS - 1)]
