"""Random streams, filled with the widest vector instructions that the processor has."""

cdef extern from *:
    """MCX_VARIANTS(mcx_generate)"""
    const Variant generate_variants "mcx_generate_variants"[3]

cdef enum:
    WARM_UP_ROUNDS = 12

cdef struct FillRequest:
    Generators* generators
    uint64_t* words
    Py_ssize_t count


cdef void generate_words "mcx_generate"(void* argument) noexcept nogil:
    cdef FillRequest request = (<FillRequest*>argument)[0]
    # A local copy cannot alias `words`, which lets the compiler keep it in vector registers.
    cdef Generators local = request.generators[0]
    cdef uint64_t word
    cdef Py_ssize_t row, k
    for row in range((request.count + GENERATORS - 1) // GENERATORS):
        for k in range(GENERATORS):
            word = local.a[k] + local.b[k] + local.counter
            local.a[k] = local.b[k] ^ (local.b[k] >> 11)
            local.b[k] = local.c[k] + (local.c[k] << 3)
            local.c[k] = ((local.c[k] << 24) | (local.c[k] >> 40)) + word
            request.words[row * GENERATORS + k] = word
        local.counter += 1
    request.generators[0] = local


cdef void fill_words(GeneratorState* stream, uint64_t* words, Py_ssize_t count) noexcept nogil:
    """Write `count` words, rounded up to a multiple of GENERATORS."""
    cdef FillRequest request = FillRequest(&stream.generators, words, count)
    generate_variants[chosen_variant](&request)


cdef void seed_stream(GeneratorState* stream, const uint64_t* words) noexcept nogil:
    """Seed each generator from three of the SEED_WORDS, as numpy seeds its SFC64."""
    cdef Py_ssize_t k
    for k in range(GENERATORS):
        stream.generators.a[k] = words[3 * k]
        stream.generators.b[k] = words[3 * k + 1]
        stream.generators.c[k] = words[3 * k + 2]
    stream.generators.counter = 1
    fill_words(stream, stream.buffer, WARM_UP_ROUNDS * GENERATORS)
    stream.unread = 0


cdef uint64_t next_uint64(void* stream) noexcept nogil:
    return draw_word(<GeneratorState*>stream)


cdef uint32_t next_uint32(void* stream) noexcept nogil:
    return <uint32_t>(draw_word(<GeneratorState*>stream) >> 32)


cdef double next_double(void* stream) noexcept nogil:
    return draw_uniform(<GeneratorState*>stream)


cdef BitGenerator as_bit_generator(GeneratorState* stream) noexcept nogil:
    return BitGenerator(stream, next_uint64, next_uint32, next_double, next_uint64)


def make_seed_sequence(seed):
    """Return `seed` as a SeedSequence. One that is passed in is copied, with its spawn count."""
    if isinstance(seed, np.random.SeedSequence):
        return np.random.SeedSequence(**seed.state)
    try:
        return np.random.SeedSequence(seed)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"seed must be None, a non-negative integer or a sequence of them, got {seed!r}"
        ) from error


cdef class RandomStream:
    """A random stream for one thread. `seed` is anything that numpy's SeedSequence takes."""

    def __cinit__(self, seed=None):
        cdef const uint64_t[::1] words = make_seed_sequence(seed).generate_state(
            SEED_WORDS, np.uint64
        )
        seed_stream(&self.stream, &words[0])
        self.bit_generator = as_bit_generator(&self.stream)

    def words(self, Py_ssize_t count):
        """Return the next `count` 64-bit words."""
        result = np.empty(count, np.uint64)
        cdef uint64_t[::1] words = result
        cdef Py_ssize_t k
        for k in range(count):
            words[k] = draw_word(&self.stream)
        return result

    def uniform(self):
        """Return a number in [0, 1)."""
        return draw_uniform(&self.stream)

    def __reduce__(self):
        generators = (<char*>&self.stream.generators)[:sizeof(Generators)]
        buffer = (<char*>self.stream.buffer)[:sizeof(self.stream.buffer)]
        return RandomStream, (0,), (generators + buffer, self.stream.unread)

    def __setstate__(self, state):
        cdef bytes words
        cdef Py_ssize_t unread
        words, unread = state
        if <size_t>len(words) != sizeof(Generators) + sizeof(self.stream.buffer):
            raise ValueError(f"a random stream's state cannot have {len(words)} bytes")
        if not 0 <= unread <= BUFFERED_WORDS:
            raise ValueError(f"unread must be from 0 to {BUFFERED_WORDS}, got {unread}")
        memcpy(&self.stream, <char*>words, len(words))
        self.stream.unread = unread
