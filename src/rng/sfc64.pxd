"""SFC64 (Chris Doty-Humphrey's generator, also in numpy), 32 generators side by side."""

cdef enum:
    GENERATORS = 32  # gcc unrolls a loop of 16 or fewer instead of vectorising it
    SEED_WORDS = 3 * GENERATORS
    BUFFERED_WORDS = 12 * GENERATORS

cdef struct Generators:
    uint64_t a[GENERATORS]
    uint64_t b[GENERATORS]
    uint64_t c[GENERATORS]
    uint64_t counter

cdef struct GeneratorState:
    Generators generators
    uint64_t buffer[BUFFERED_WORDS]
    Py_ssize_t unread

# The layout of numpy's bitgen_t, which compiled simulators draw from.
# `state` is a GeneratorState.
cdef struct BitGenerator:
    void* state
    uint64_t (*next_uint64)(void*) noexcept nogil
    uint32_t (*next_uint32)(void*) noexcept nogil
    double (*next_double)(void*) noexcept nogil
    uint64_t (*next_raw)(void*) noexcept nogil

cdef void seed_stream(GeneratorState* stream, const uint64_t* words) noexcept nogil
cdef void fill_words(GeneratorState* stream, uint64_t* words, Py_ssize_t count) noexcept nogil
cdef BitGenerator as_bit_generator(GeneratorState* stream) noexcept nogil


cdef inline uint64_t draw_word(GeneratorState* stream) noexcept nogil:
    if stream.unread == 0:
        fill_words(stream, stream.buffer, BUFFERED_WORDS)
        stream.unread = BUFFERED_WORDS
    stream.unread -= 1
    return stream.buffer[BUFFERED_WORDS - 1 - stream.unread]


cdef inline double draw_uniform(GeneratorState* stream) noexcept nogil:
    return <double>(draw_word(stream) >> 11) / 9007199254740992.0


cdef class RandomStream:
    cdef GeneratorState stream
    cdef BitGenerator bit_generator
