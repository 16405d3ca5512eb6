"""Work that is split into tasks by its size alone, so that threads cannot change a result."""


cdef class TaskOwner:
    """A subclass defines `run_task`. Without a `thread_pool`, the tasks run in order."""

    cdef ThreadPool thread_pool
    cdef bint running, stopped

    cdef int run_task(self, Py_ssize_t task_index) except -1 nogil:
        return 0

    cdef int begin(self) except -1:
        """Claim the object, until `running` is cleared. An error leaves it claimed."""
        with cython.critical_section(self):
            if self.running:
                raise RuntimeError("the run is in progress on another thread, or has failed")
            self.running = True
        return 0

    cdef int run_tasks(self, Py_ssize_t task_count) except -1:
        cdef Py_ssize_t task_index
        if self.thread_pool is not None and task_count > 1:
            return self.thread_pool.run_tasks(dispatch_task, <void*>self, task_count, &self.stopped)
        with nogil:
            for task_index in range(task_count):
                self.run_task(task_index)
        return 0


cdef int dispatch_task(void* owner, Py_ssize_t task_index, Py_ssize_t _) except -1 nogil:
    return (<TaskOwner>owner).run_task(task_index)


@cython.final
cdef class RowBuffer:
    """The rows of `width` numbers that one task has produced."""

    cdef Buffer buffer
    cdef Py_ssize_t width, row_count

    def __cinit__(self, Py_ssize_t width):
        self.buffer = Buffer()
        self.width = width

    cdef inline double* append_row(self) except NULL nogil:
        self.row_count += 1
        cdef double* end = <double*>self.buffer.reserve(
            self.row_count * self.width * sizeof(double)
        )
        return end + (self.row_count - 1) * self.width


cdef object pop_rows(list buffers):
    """Empty `buffers`, which have one width, and return their rows in order."""
    cdef RowBuffer each
    cdef Py_ssize_t row_count = 0
    for each in buffers:
        row_count += each.row_count
    result = np.empty((row_count, each.width))
    cdef double[:, ::1] rows = result
    for each in reversed(buffers):
        if each.row_count:
            row_count -= each.row_count
            memcpy(
                &rows[row_count, 0], each.buffer.data, each.row_count * each.width * sizeof(double)
            )
            each.row_count = 0
    return result
