"""Floats with an extended exponent, for products of importance ratios that overflow a double."""

cdef enum:
    SCALE_BITS = 256
    MANTISSA_BITS = 160  # exceeds SCALE_BITS / 2, so that a drifting weight seldom rescales
    EXPONENT_BIAS = 1023
    VANISHING_SCALE = -6  # at or below this scale, every mantissa underflows a double

cdef struct ScaledFloat:  # mantissa * 2 ** (SCALE_BITS * scale)
    double mantissa
    int scale

cdef union Bits:
    double number
    uint64_t word

ctypedef fused Number:
    double
    ScaledFloat


cdef inline double get_power_of_two(int exponent) noexcept nogil:
    cdef Bits bits
    bits.word = <uint64_t>(EXPONENT_BIAS + exponent) << 52
    return bits.number


cdef inline double get_scale_factor(int scale) noexcept nogil:
    """Return the multiplier of `scale`, clamped to 3 either way, which exceeds any mantissa."""
    return get_power_of_two(SCALE_BITS * max(-3, min(scale, 3)))


cdef inline bint is_in_mantissa_range(double x) noexcept nogil:
    """Return whether x is zero or its exponent is within MANTISSA_BITS of zero."""
    cdef Bits bits
    bits.number = x
    cdef uint64_t size = bits.word << 1
    return (
        likely(size <= <uint64_t>(EXPONENT_BIAS + MANTISSA_BITS) << 53)
        and likely(size - 1 >= <uint64_t>(EXPONENT_BIAS - MANTISSA_BITS) << 53)  # zero wraps around
    )


cdef inline double one_if_positive(double mantissa) noexcept nogil:
    """Return 1 or 0 in two instructions; converting a comparison takes five."""
    return min(mantissa * get_power_of_two(3 * SCALE_BITS), 1.0)


cdef inline ScaledFloat normalize_scaled(double x, int scale) noexcept nogil:
    if x == 0:
        return ScaledFloat(0, 0)
    for _ in range(5):
        if fabs(x) > get_power_of_two(SCALE_BITS // 2):
            x, scale = x * get_scale_factor(-1), scale + 1
        elif fabs(x) < get_power_of_two(-SCALE_BITS // 2):
            x, scale = x * get_scale_factor(1), scale - 1
        else:
            break
    return ScaledFloat(x, scale)


cdef inline double convert_to_double(double mantissa, int scale) noexcept nogil:
    """Return the nearest double, which may be zero or infinite."""
    if scale <= VANISHING_SCALE:
        return 0
    return mantissa * get_scale_factor(scale // 2) * get_scale_factor(scale - scale // 2)


cdef inline Number multiply_scaled(Number x, double factor) noexcept nogil:
    cdef ScaledFloat y
    if Number is double:
        return x * factor
    else:
        if is_in_mantissa_range(factor) and is_in_mantissa_range(x.mantissa * factor):
            return ScaledFloat(x.mantissa * factor, x.scale)
        y = normalize_scaled(factor, 0)
        return normalize_scaled(x.mantissa * y.mantissa, x.scale + y.scale)


cdef inline ScaledFloat divide_scaled(ScaledFloat x, double divisor) noexcept nogil:
    if is_in_mantissa_range(divisor) and is_in_mantissa_range(x.mantissa / divisor):
        return ScaledFloat(x.mantissa / divisor, x.scale)
    cdef ScaledFloat y = normalize_scaled(divisor, 0)
    return normalize_scaled(x.mantissa / y.mantissa, x.scale - y.scale)


cdef inline Number add_scaled(Number x, Number y) noexcept nogil:
    cdef int top
    if Number is double:
        return x + y
    else:
        if x.mantissa == 0 or y.mantissa == 0:
            return x if y.mantissa == 0 else y
        top = max(x.scale, y.scale)
        return normalize_scaled(
            x.mantissa * get_scale_factor(x.scale - top) + y.mantissa * get_scale_factor(
                y.scale - top
            ),
            top,
        )
