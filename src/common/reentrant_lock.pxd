@cython.final
cdef class ReentrantLock:
    cdef long owner
    cdef int depth
    cdef int waiter_count
    cdef int fork_count  # of the process in which the lock was last used
    cdef bint is_writing
    cdef Py_ssize_t writes  # lets a reader detect that the table may have changed
    cdef object queue

    cdef int enter(self, bint writing) except -1
    cdef void leave(self) noexcept
