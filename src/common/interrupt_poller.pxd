"""Lets a loop that runs without the GIL respond to Ctrl-C, at almost no cost."""

cdef enum:
    MAX_STRIDE = 256
    POLL_MILLISECONDS = 25

cdef struct InterruptPoller:
    Py_ssize_t steps  # since the clock was last read
    Py_ssize_t stride  # the steps between clock reads, which is small if a simulator is slow
    double read_time
    double deadline
    const bint* stopped  # shared by the threads of a run, since only the main one gets signals


cdef inline InterruptPoller start_poller(const bint* stopped) noexcept nogil:
    cdef double now = monotonic()
    return InterruptPoller(0, 1, now, now + POLL_MILLISECONDS / 1e3, stopped)


cdef inline int poll_interrupt(InterruptPoller* poller, Py_ssize_t steps) except -1 nogil:
    """Count `steps`. Once in POLL_MILLISECONDS, raise if the run should stop, or else return 1."""
    poller.steps += steps
    if poller.steps < poller.stride:
        return 0
    cdef double now = monotonic()
    poller.stride = 1 if now > poller.read_time + 0.005 else min(2 * poller.stride, MAX_STRIDE)
    poller.steps, poller.read_time = 0, now
    if now < poller.deadline:
        return 0
    poller.deadline = now + POLL_MILLISECONDS / 1e3
    return check_interrupt(poller)


cdef inline int check_interrupt(const InterruptPoller* poller) except -1 with gil:
    PyErr_CheckSignals()
    if poller.stopped[0]:
        raise InterruptedError("another thread stopped the run")
    return 1
