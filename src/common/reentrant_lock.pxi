"""The lock of a value table. Updates run without the GIL, and a table that grows moves its memory.

Uncontended, it costs a few instructions and no atomic operation. Unlike `cython.pymutex`, waiting
for it can be interrupted, and it survives a fork. Its holder may read again, but not write.
"""

cdef double POLL_SECONDS = 5e-5

cdef int fork_count = 0


def _count_fork():
    global fork_count
    fork_count += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


@cython.final
cdef class ReentrantLock:
    def __cinit__(self):
        self.queue, self.fork_count = Lock(), fork_count

    cdef int enter(self, bint writing) except -1:
        cdef long thread = PyThread_get_thread_ident()
        if self.fork_count != fork_count:
            reset_after_fork(self, thread)
        if not try_acquire(self, thread, False):
            wait_in_queue(self, thread)
        if self.depth == 1:
            self.is_writing = writing
        elif writing:
            self.leave()
            raise RuntimeError("a callback tried to change the policy in the middle of an update")
        self.writes += writing
        return 0

    cdef void leave(self) noexcept:
        with cython.critical_section(self):
            self.depth -= 1


cdef inline bint try_acquire(ReentrantLock lock, long thread, bint is_queued) noexcept:
    with cython.critical_section(lock):
        if lock.owner != thread if lock.depth else lock.waiter_count and not is_queued:
            return False
        lock.owner = thread
        lock.depth += 1
        return True


cdef int wait_in_queue(ReentrantLock lock, long thread) except -1:
    with cython.critical_section(lock):
        lock.waiter_count += 1
    try:
        with lock.queue:
            while not try_acquire(lock, thread, True):
                sleep(POLL_SECONDS)
    finally:
        with cython.critical_section(lock):
            lock.waiter_count -= 1
    return 0


cdef int reset_after_fork(ReentrantLock lock, long thread) except -1:
    """Only the thread that forked exists in the child, so forget every other holder and waiter."""
    if lock.depth and lock.owner != thread:
        if lock.is_writing:
            raise RuntimeError(
                "this process was forked while another thread was updating the policy, so its copy "
                "is inconsistent: fork outside training, or use the 'spawn' start method"
            )
        lock.depth = 0
    lock.queue, lock.waiter_count, lock.fork_count = Lock(), 0, fork_count
    return 0
