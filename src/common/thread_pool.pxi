"""Threads that share numbered tasks.

Waking a thread takes as long as a short batch, so an idle worker spins briefly before it sleeps.
"""

cdef double SPIN_TIMEOUT_SECONDS = 1e-3

cdef double FINISH_POLL_SECONDS = 5e-5


@cython.final
cdef class ThreadPool:
    """The calling thread and `worker_count` others. `submit(function)` runs it on one of those."""

    def __cinit__(self, Py_ssize_t worker_count, submit):
        self.worker_count, self.submit = min(worker_count, MAX_THREADS - 1), submit

    cdef int run_tasks(
        self, TaskFunction function, void* owner, Py_ssize_t count, bint* stopped
    ) except -1 with gil:
        """Run tasks 0 to count - 1. If one raises, set `stopped`, wait for the rest, and raise."""
        cdef Py_ssize_t worker_index
        with self.lock:
            if self.is_busy:
                raise RuntimeError("the thread pool is already running tasks")
            self.is_busy, self.function, self.owner, self.stopped = True, function, owner, stopped
            self.task_count, self.claimed_count, self.finished_count = count, 0, 0
        try:
            for worker_index in range(1, min(self.worker_count + 1, count)):
                if activate_worker(self, worker_index):
                    self.submit(bind_worker(self, worker_index))
        except BaseException as error:
            record_error(self, error)
        run_worker(self, 0)
        while not spin_until_finished(self):
            try:
                sleep(FINISH_POLL_SECONDS)
                PyErr_CheckSignals()  # sleep handles only a signal that interrupts it
            except BaseException as error:
                record_error(self, error)
        first_error, self.error, self.is_busy = self.error, None, False
        if first_error is not None:
            raise first_error
        return 0


cdef object bind_worker(ThreadPool self, Py_ssize_t worker_index):
    def run():
        run_worker(self, worker_index)

    return run


cdef bint activate_worker(ThreadPool self, Py_ssize_t worker_index) noexcept:
    """Return False if the worker is still active."""
    cdef bint was_idle
    with self.lock:
        was_idle = not self.is_worker_active[worker_index]
        self.is_worker_active[worker_index] = True
    return was_idle


cdef void run_worker(ThreadPool self, Py_ssize_t worker_index) noexcept:
    cdef Py_ssize_t task_index
    try:
        with nogil:
            task_index = claim_task(self, worker_index)
            while task_index >= 0:
                self.function(self.owner, task_index, worker_index)
                with self.lock:
                    self.finished_count += 1
                task_index = claim_task(self, worker_index)
    except BaseException as error:
        record_error(self, error)
        with self.lock:
            self.finished_count += 1
            self.is_worker_active[worker_index] = False


cdef Py_ssize_t claim_task(ThreadPool self, Py_ssize_t worker_index) noexcept nogil:
    """Return the next task's index, or -1 if none arrived in time."""
    cdef double deadline = monotonic() + SPIN_TIMEOUT_SECONDS * (worker_index > 0)
    cdef bint timed_out
    while True:
        timed_out = monotonic() >= deadline
        if timed_out or self.claimed_count < self.task_count:
            with self.lock:
                if self.claimed_count < self.task_count:
                    self.claimed_count += 1
                    return self.claimed_count - 1
                if timed_out:
                    self.is_worker_active[worker_index] = False
                    return -1


cdef bint spin_until_finished(ThreadPool self) noexcept:
    """Return whether every task finished within the timeout."""
    cdef double deadline = monotonic() + SPIN_TIMEOUT_SECONDS
    with nogil:
        while self.finished_count < self.task_count and monotonic() < deadline:
            pass
    with self.lock:
        return self.finished_count == self.task_count


cdef void record_error(ThreadPool self, error) noexcept:
    """Keep the first error, and cancel the tasks that have not begun."""
    with self.lock:
        if self.error is None:
            self.error = error
        self.stopped[0], self.task_count = True, self.claimed_count
