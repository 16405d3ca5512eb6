"""Random words addressed by a key and an index: SplitMix64 (Steele, Lea and Flood, 2014)."""


cdef inline uint64_t compute_word(uint64_t key, uint64_t index) noexcept nogil:
    """Return word `index` of the stream that the random `key` selects."""
    cdef uint64_t word = key + (index + 1) * 0x9E3779B97F4A7C15ULL
    word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9ULL
    word = (word ^ (word >> 27)) * 0x94D049BB133111EBULL
    return word ^ (word >> 31)


cdef inline void seed_from_key(GeneratorState* generator, uint64_t key) noexcept nogil:
    cdef uint64_t[SEED_WORDS] words
    cdef Py_ssize_t index
    for index in range(SEED_WORDS):
        words[index] = compute_word(key, index)
    seed_stream(generator, words)
