"""Validation of steps, rewards and probabilities."""

cdef tuple NOT_NUMBERS = (str, bytes, complex, np.complexfloating)


cdef tuple parse_step_fields(object step):
    cdef tuple fields = None
    if type(step) is tuple:
        fields = <tuple>step
    elif isinstance(step, (list, np.ndarray, Sequence)) and not isinstance(step, (str, bytes)):
        fields = tuple(step)
    if not is_plain_step(fields):
        raise (TypeError if fields is None else ValueError)(
            "a step is (state, action, reward) or (state, action, reward, probability), "
            f"not {repr(step)[:80]}"
        )
    return fields


cdef inline double convert_number(object number, str name) except? -1:
    if PyFloat_CheckExact(number):
        return PyFloat_AS_DOUBLE(number)
    try:
        if PyLong_CheckExact(number) or not isinstance(number, NOT_NUMBERS):
            return <double>number
    except OverflowError:
        return INFINITY
    except TypeError:
        pass
    raise TypeError(f"the {name} must be a number, not {number!r}")


cdef double convert_finite_float(object value, str name) except? -1:
    cdef double number = convert_number(value, name)
    if not is_valid_reward(number):
        raise ValueError(f"the {name} must be finite and at most 1e200 in size, not {number}")
    return number


cdef double convert_probability(object value, str name, bint may_be_zero) except -1:
    cdef double number = convert_number(value, name)
    if not (0 < number <= 1 or (may_be_zero and number == 0)):
        if 1 < number <= 1 + 4 * FLT_EPSILON:  # rounding error, also in float32
            return 1
        allowed = "[0, 1]" if may_be_zero else "(0, 1]"
        raise ValueError(f"the {name} must lie in {allowed}, not {number}")
    return number


cdef object add_error_location(object error, str location):
    """Return `error`, with `location` as a prefix of its message or as a note."""
    if type(error) in (TypeError, ValueError, RuntimeError) and len(error.args) == 1:
        error.args = (f"{location}: {error}",)
    else:
        error.add_note(f"raised at {location}")
    return error


def annotate_error(error, str location not None):
    return add_error_location(error, location)


def validate_number(value, str name="reward"):
    return parse_finite_float(value, name)


def validate_probability(probability, str name="probability", bint may_be_zero=False):
    return parse_probability(probability, name, may_be_zero)


def validate_step(step):
    """Return `step` as a tuple whose reward and probability are floats."""
    cdef tuple fields = parse_step_fields(step)
    state, action, reward = fields[0], fields[1], parse_finite_float(fields[2], "reward")
    if len(fields) == 3 or fields[3] is None:
        return state, action, reward
    return state, action, reward, parse_probability(fields[3], "probability", False)
