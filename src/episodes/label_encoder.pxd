cdef enum:
    UNKNOWN = -1

cdef struct CacheEntry:
    uint64_t fingerprint
    Py_ssize_t code  # plus 1, or 0 if the entry is empty


cdef inline uint64_t hash_key(uint64_t key, int bits) noexcept nogil:
    """Fibonacci hashing, which sends nearby keys to different slots."""
    return (key * 0x9E3779B97F4A7C15ULL) >> (64 - bits)


cdef int check_label(object label) except -1


@cython.final
cdef class LabelEncoder:
    cdef list items  # code -> label; other modules may append distinct labels
    cdef dict codes  # label -> code, for the first `indexed_count` items
    cdef Py_ssize_t indexed_count
    cdef Buffer cache_buffer
    cdef int cache_bits
    cdef Py_ssize_t cached_count  # the cache holds all of these items; -1 once it may evict

    cdef Py_ssize_t find(self, object label) except -2
    cdef Py_ssize_t add(self, object label) except -1
