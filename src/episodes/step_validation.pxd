cdef tuple parse_step_fields(object step)
cdef double convert_finite_float(object value, str name) except? -1
cdef double convert_probability(object value, str name, bint may_be_zero) except -1
cdef object add_error_location(object error, str location)


cdef inline bint is_valid_reward(double number) noexcept nogil:
    """Return whether `number` is finite and within the reward limit."""
    return fabs(number) <= get_max_reward()


cdef inline bint is_plain_step(object step) noexcept:
    return type(step) is tuple and 3 <= len(<tuple>step) <= 4


cdef inline double parse_finite_float(object value, str name) except? -1:
    if PyFloat_CheckExact(value) and is_valid_reward(PyFloat_AS_DOUBLE(value)):
        return PyFloat_AS_DOUBLE(value)
    return convert_finite_float(value, name)


cdef inline double parse_probability(object value, str name, bint may_be_zero) except -1:
    if PyFloat_CheckExact(value) and 0 < PyFloat_AS_DOUBLE(value) <= 1:
        return PyFloat_AS_DOUBLE(value)
    return convert_probability(value, name, may_be_zero)
