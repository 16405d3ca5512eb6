"""Step sizes as a function of a pair's visit count."""

cdef enum:
    STEP_SIZE_CACHE_ENTRIES = 1 << 20

cdef struct StepSizeCacheEntry:
    double visits
    double step_size

cdef struct StepSize:  # the first nonzero field of the first three applies
    double constant
    double forgetting  # k in k / (n + k - 1)
    void* function  # a Python callable, visit count -> step size
    StepSizeCacheEntry* cache  # a direct-mapped cache of `function`, or NULL


cdef inline double get_step_size(const StepSize* schedule, double visits) except -1 nogil:
    cdef StepSizeCacheEntry* entry
    if schedule.constant:
        return schedule.constant
    if schedule.forgetting:
        return schedule.forgetting / (visits + schedule.forgetting - 1)
    if schedule.cache == NULL:
        return call_step_size_function(schedule.function, visits)
    entry = &schedule.cache[<int64_t>visits % STEP_SIZE_CACHE_ENTRIES]
    if entry.visits != visits:
        entry[0] = StepSizeCacheEntry(visits, call_step_size_function(schedule.function, visits))
    return entry.step_size


cdef inline double call_step_size_function(void* function, double visits) except -1 with gil:
    cdef double step_size = (<object>function)(int(visits))
    if not 0 <= step_size <= 1:
        raise ValueError(f"alpha({visits:.0f}) must be between 0 and 1, got {step_size}")
    return step_size
