@cython.final
cdef class Buffer:
    cdef object array
    cdef void* data
    cdef Py_ssize_t size

    cdef int grow(self, Py_ssize_t size) except -1 with gil

    cdef inline void* reserve(self, Py_ssize_t size) except NULL nogil:
        """Return at least `size` bytes. The contents are kept but may move; new bytes are 0."""
        if size >= self.size:
            self.grow(size)
        return self.data
