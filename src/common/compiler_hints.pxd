"""Hints to the compiler and the processor. None changes a result."""

cdef extern from *:
    """
    #ifdef __GNUC__
    #define mcx_prefetch __builtin_prefetch
    #else
    #define mcx_prefetch(address) ((void)0)
    #endif
    """
    void prefetch "mcx_prefetch"(const void* address) noexcept nogil
    bint likely(bint condition) noexcept nogil
    bint unlikely(bint condition) noexcept nogil
