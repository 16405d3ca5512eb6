"""The input limits that the kernels' integer types and accumulators depend on."""

cdef enum:
    MAX_STATES = 100_000_000
    MAX_PAIRS = 1_000_000_000
    MAX_EPISODE_STEPS = 100_000_000
    MAX_THREADS = 32


cdef inline double get_max_reward() noexcept nogil:
    """At this magnitude the sum of any number of episodes still fits in a double."""
    return 1e200
