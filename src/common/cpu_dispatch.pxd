"""One Cython function, compiled for each instruction set and chosen at run time."""

cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__x86_64__)
    #define MCX_TARGET(name) __attribute__((target(name), flatten))
    #define MCX_SUPPORTS(name) __builtin_cpu_supports(name)
    #else
    #define MCX_TARGET(name)
    #define MCX_SUPPORTS(name) 0
    #endif
    #define MCX_VARIANT(f, set) MCX_TARGET(#set) static void f##_##set(void *job) { f(job); }
    #define MCX_VARIANTS(f) static void f(void *); MCX_VARIANT(f, avx2) MCX_VARIANT(f, avx512f) \\
        static void (*const f##_variants[])(void *) = {f, f##_avx2, f##_avx512f};
    """
    const bint HAS_AVX2 'MCX_SUPPORTS("avx2")'
    const bint HAS_AVX512 'MCX_SUPPORTS("avx512f")'

ctypedef void (*Variant)(void* job) noexcept nogil

cdef int chosen_variant
