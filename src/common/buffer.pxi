"""Growable memory with one owner."""

cdef Py_ssize_t MIN_MAPPED_BYTES = 1 << 21


@cython.final
cdef class Buffer:
    cdef int grow(self, Py_ssize_t size) except -1 with gil:
        cdef Py_buffer view
        size = max(size + 64, 2 * self.size)
        array = zeros(size, uint8) if size < MIN_MAPPED_BYTES else map_pages(size)
        PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
        if self.size:
            memcpy(view.buf, self.data, self.size)
        self.array, self.data, self.size = array, view.buf, size
        PyBuffer_Release(&view)
        return 0


cdef object map_pages(Py_ssize_t size):
    """Unlike heap memory, unused pages cost nothing and freed ones return to the system."""
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size:,} bytes") from error
    with suppress(AttributeError, OSError):  # only Linux has huge pages, which large tables need
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages
