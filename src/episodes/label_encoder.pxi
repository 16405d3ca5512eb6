"""Integer codes for states and actions, which may be any hashable values."""

cdef extern from "Python.h":  # declared on borrowed pointers, which Cython does not reference-count
    PyObject* get_list_item "PyList_GET_ITEM"(PyObject* items, Py_ssize_t index)
    Py_ssize_t get_list_size "PyList_GET_SIZE"(PyObject* items)
    bint PyUnstable_Long_IsCompact(void* number)
    Py_ssize_t PyUnstable_Long_CompactValue(void* number)

cdef enum:
    MAX_CACHE_BITS = 16  # once the cache may evict

cdef uint64_t AMBIGUOUS = <uint64_t>1 << 63  # set in a fingerprint that distinct labels may share


cdef int check_label(object label) except -1:
    """Raise if a dict could not find `label` again: it is unhashable or contains NaN."""
    if type(label) is int or type(label) is str:
        return 0
    cdef list parts = [label]
    try:
        hash(label)
    except TypeError as error:
        raise TypeError(f"{label!r} is unhashable; use a tuple for several values") from error
    while parts:
        part = parts.pop()
        if isinstance(part, (tuple, frozenset)):
            parts.extend(part)
        elif part != part:
            raise ValueError(f"{label!r} is or holds NaN, which does not equal itself")
    return 0


cdef inline uint64_t compute_fingerprint(object label) noexcept:
    """Return a cache key, or 0 if `label` has none.

    A non-negative int has a unique key. A tuple's key mixes the addresses of its elements, which
    is faster than hashing, and usually repeats because small ints and literals are shared objects.
    """
    cdef uint64_t key = 0
    cdef Py_ssize_t k
    cdef int overflow
    if PyLong_CheckExact(label):
        key = PyLong_AsLongLongAndOverflow(label, &overflow)
        return key + 1 if key < AMBIGUOUS - 1 else 0
    if PyTuple_CheckExact(label):
        for k in range(PyTuple_GET_SIZE(label)):
            key = key * 1000003 + <size_t>PyTuple_GET_ITEM(label, k)
        return key | AMBIGUOUS
    return <uint64_t>hash(label) | AMBIGUOUS if type(label) is str else 0


cdef inline bint is_same_label(object label, PyObject* known) noexcept:
    """Compare a str by value, or a tuple by the identity of its elements."""
    if type(label) is str:
        return type(<object>known) is str and <str>label == <str>known
    cdef Py_ssize_t k, size = PyTuple_GET_SIZE(label)
    if not PyTuple_CheckExact(<object>known) or PyTuple_GET_SIZE(<object>known) != size:
        return False
    for k in range(size):
        if PyTuple_GET_ITEM(label, k) != PyTuple_GET_ITEM(<object>known, k):
            return False
    return True


@cython.final
cdef class LabelEncoder:
    """Numbers labels in order of insertion, and compares them as dict keys.

    A cache of fingerprints precedes the dict. While every item is a non-negative int, the cache is
    a complete open-addressing table, and the dict stays empty. Otherwise it is two-way associative.
    """

    def __cinit__(self):
        self.items, self.codes = [], {}
        self.cache_buffer, self.cache_bits = Buffer(), 4
        self.cache_buffer.reserve(sizeof(CacheEntry) << self.cache_bits)

    cdef Py_ssize_t find(self, object label) except -2:
        """Return the code of `label`, or UNKNOWN."""
        cdef Py_ssize_t number
        if PyLong_CheckExact(label) and PyUnstable_Long_IsCompact(<void*>label):
            number = PyUnstable_Long_CompactValue(<void*>label)
            if number >= 0 and self.cached_count == get_list_size(<PyObject*>self.items):
                return probe_cache(self, number + 1).code - 1
        return find_in_cache(self, label)

    cdef Py_ssize_t add(self, object label) except -1:
        """Return the code of `label`, which is appended if it is new."""
        cdef Py_ssize_t code = self.find(label)
        if code != UNKNOWN:
            return code
        if len(self.items) >= MAX_STATES:
            raise ValueError(f"mcx holds at most {MAX_STATES:,} states or actions")
        self.items.append(label)
        return len(self.items) - 1


cdef Py_ssize_t find_in_cache(LabelEncoder self, object label) except -2:
    cdef uint64_t fingerprint = compute_fingerprint(label)
    if self.cached_count >= 0 or not fingerprint:
        return find_slowly(self, label, fingerprint)
    cdef CacheEntry* ways = get_cache_ways(self, fingerprint)
    cdef CacheEntry entry = ways[ways.fingerprint != fingerprint]
    if entry.fingerprint == fingerprint and entry.code and (
        fingerprint < AMBIGUOUS
        or is_same_label(label, get_list_item(<PyObject*>self.items, entry.code - 1))
    ):
        return entry.code - 1
    return find_slowly(self, label, fingerprint)


cdef inline CacheEntry* get_cache_ways(LabelEncoder self, uint64_t fingerprint) noexcept:
    """Return the two entries that may hold `fingerprint`, the more recent first."""
    return <CacheEntry*>self.cache_buffer.data + 2 * hash_key(fingerprint, self.cache_bits - 1)


cdef inline CacheEntry* probe_cache(LabelEncoder self, uint64_t fingerprint) noexcept:
    """Return the entry of the complete cache that holds `fingerprint`, or would receive it."""
    cdef CacheEntry* entries = <CacheEntry*>self.cache_buffer.data
    cdef uint64_t slot = hash_key(fingerprint, self.cache_bits)
    while entries[slot].fingerprint != fingerprint and entries[slot].code:
        slot = (slot + 1) & ((<uint64_t>1 << self.cache_bits) - 1)
    return &entries[slot]


cdef int complete_cache(LabelEncoder self) except -1:
    """Insert the new items into the complete cache, or let it evict if one is not an int."""
    cdef uint64_t fingerprint
    cdef int bits = self.cache_bits
    cdef Buffer buffer
    while 0 <= self.cached_count < len(self.items):
        fingerprint = compute_fingerprint(self.items[self.cached_count])
        if not 0 < fingerprint < AMBIGUOUS:
            self.cached_count = -1
        elif 2 * len(self.items) > <Py_ssize_t>1 << bits:
            while 4 * len(self.items) > <Py_ssize_t>1 << bits:
                bits += 1
            buffer = Buffer()
            buffer.reserve(sizeof(CacheEntry) << bits)
            self.cache_buffer, self.cache_bits, self.cached_count = buffer, bits, 0
        else:
            self.cached_count += 1
            probe_cache(self, fingerprint)[0] = CacheEntry(fingerprint, self.cached_count)
    return 0


cdef Py_ssize_t find_slowly(LabelEncoder self, object label, uint64_t fingerprint) except -2:
    complete_cache(self)
    if self.cached_count >= 0 and 0 < fingerprint < AMBIGUOUS:
        return probe_cache(self, fingerprint).code - 1
    cdef Py_ssize_t code
    while self.indexed_count < len(self.items):
        code = self.indexed_count
        self.codes[self.items[code]] = code  # a label's __hash__ may re-enter this function
        self.indexed_count = max(self.indexed_count, code + 1)
    cdef PyObject* found = PyDict_GetItemWithError(self.codes, label)
    code = UNKNOWN if found == NULL else <Py_ssize_t><object>found
    if self.cached_count >= 0 or not fingerprint:
        return code
    while self.cache_bits < MAX_CACHE_BITS and 8 * code >= 1 << self.cache_bits:
        self.cache_buffer.reserve(sizeof(CacheEntry) << (self.cache_bits + 1))
        self.cache_bits += 1
    cdef CacheEntry* ways = get_cache_ways(self, fingerprint)
    if ways.fingerprint != fingerprint:
        ways[1] = ways[0]
    ways[0] = CacheEntry(fingerprint, code + 1)
    return code


def encode_labels(values, describe="label {}:".format):
    """Return the distinct values in order of first appearance, and each value's index among them.

    `describe(i)` gives the start of the error message if value i is not a valid label.
    """
    cdef LabelEncoder encoder = LabelEncoder()
    cdef tuple items = tuple(values)
    result = np.empty(len(items), np.int32)
    cdef int32_t[::1] codes = result
    cdef Py_ssize_t k, code
    for k in range(len(items)):
        try:
            code = encoder.find(items[k])
        except TypeError:
            code = UNKNOWN
        if code == UNKNOWN:
            try:
                check_label(items[k])
            except (TypeError, ValueError) as error:
                raise type(error)(f"{describe(k)} {error}") from None
            code = encoder.add(items[k])
        codes[k] = code
    return encoder.items, result
