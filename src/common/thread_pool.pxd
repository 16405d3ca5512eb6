# No two threads have the same worker_index at once. The calling thread's is 0.
ctypedef int (*TaskFunction)(
    void* owner, Py_ssize_t task_index, Py_ssize_t worker_index
) except -1 nogil


@cython.final
cdef class ThreadPool:
    cdef object submit, error
    cdef Py_ssize_t worker_count
    cdef TaskFunction function
    cdef void* owner
    cdef bint* stopped

    # These change under the lock. A spinning thread reads them without it, then locks to confirm.
    cdef cython.pymutex lock
    cdef volatile Py_ssize_t task_count, claimed_count, finished_count
    cdef bint is_busy
    cdef bint is_worker_active[MAX_THREADS]

    cdef int run_tasks(
        self, TaskFunction function, void* owner, Py_ssize_t count, bint* stopped
    ) except -1 with gil
