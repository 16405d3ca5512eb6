"""The gradient of a network on samples, each of which compares a few actions in one state."""

cdef enum:
    BRANCHES = 4  # the most actions of a sample

cdef enum:  # the columns of a sample
    SAMPLE_WEIGHT = 0
    SAMPLE_ACTIONS = 1  # padded with -1
    SAMPLE_ADVANTAGES = SAMPLE_ACTIONS + BRANCHES
    SAMPLE_STATE = SAMPLE_ADVANTAGES + BRANCHES

cdef struct Loss:
    double advantage_scale
    double temperature
    double uniform_share
    Py_ssize_t action_count

SAMPLE_COLUMNS = SAMPLE_ACTIONS, SAMPLE_ADVANTAGES, SAMPLE_STATE


cdef inline void compute_softmax(const double* logits, int count, double* shares) noexcept nogil:
    cdef double largest = logits[0], total = 0
    cdef int k
    for k in range(1, count):
        largest = max(largest, logits[k])
    for k in range(count):
        shares[k] = 1 if logits[k] == largest else exp(logits[k] - largest)
        total += shares[k]
    for k in range(count):
        shares[k] /= total


cdef inline void compute_logit_gradient(
    const double* shares, int count, double* values
) noexcept nogil:
    """Replace `values` by the gradient of their mean under the softmax `shares`."""
    cdef double mean = 0
    cdef int k
    for k in range(count):
        mean += shares[k] * values[k]
    for k in range(count):
        values[k] = shares[k] * (values[k] - mean)


def compute_policy_gradient(
    Network network not None,
    const double[:, ::1] samples not None,
    double advantage_scale,
    double temperature,
    double uniform_share,
):
    """Return the gradient of the advantage under a softmax over each sample's actions, summed.

    `temperature` weights an entropy term, in units of `advantage_scale`. The softmax is mixed with
    `uniform_share` of the uniform distribution, so that an unlikely action can recover.
    """
    if samples.shape[1] != SAMPLE_STATE + network.field_count:
        raise ValueError(f"samples cannot have {samples.shape[1]} columns")
    cdef Loss loss = Loss(advantage_scale, temperature, uniform_share, network.action_count)
    cdef float[::1] gradient = np.zeros_like(network.parameters)
    cdef Buffer buffer = Buffer(), error_buffer = Buffer()
    cdef float* workspace = network.reserve_workspace(buffer)
    cdef float* errors = network.reserve_workspace(error_buffer)
    cdef float* logit_errors = errors + network.unit_starts[network.layer_count]
    cdef const float* logits
    cdef Py_ssize_t tile_index, first, count, lane
    with nogil:
        for tile_index in range(count_tiles(samples.shape[0])):
            first = tile_index * TILE
            count = min(samples.shape[0] - first, <Py_ssize_t>TILE)
            for lane in range(count):
                network.load_state(workspace, lane, &samples[first + lane, SAMPLE_STATE])
            logits = network.compute_logits(workspace)
            memset(logit_errors, 0, network.action_count * TILE_BYTES)
            for lane in range(count):
                write_errors(&loss, &samples[first + lane, 0], logits + lane, logit_errors + lane)
            backpropagate(network, workspace, errors, &gradient[0])
    return gradient.base


cdef void write_errors(
    const Loss* loss, const double* sample, const float* logits, float* errors
) noexcept nogil:
    """Write the gradient of one sample for the logits of its lane."""
    cdef double[BRANCHES] own_logits, shares, values
    cdef const double* actions = sample + SAMPLE_ACTIONS
    cdef int k, count = 0
    while count < BRANCHES and 0 <= actions[count] < loss.action_count:
        own_logits[count] = logits[<Py_ssize_t>actions[count] * TILE]
        count += 1
    if count < 2:
        return
    compute_softmax(own_logits, count, shares)
    for k in range(count):
        shares[k] += loss.uniform_share * (1.0 / count - shares[k])
        values[k] = sample[SAMPLE_ADVANTAGES + k] / loss.advantage_scale
        values[k] -= loss.temperature * own_logits[k]
    compute_logit_gradient(shares, count, values)
    for k in range(count):
        errors[<Py_ssize_t>actions[k] * TILE] = <float>(sample[SAMPLE_WEIGHT] * values[k])


cdef void backpropagate(
    Network network, const float* workspace, float* errors, float* gradient
) noexcept nogil:
    """Add to `gradient`. `errors` has the layout of `workspace`, with the logits' gradient."""
    cdef Py_ssize_t layer, index, input_count, output_count
    cdef const float* inputs
    cdef float* input_errors
    for layer in reversed(range(network.layer_count)):
        input_count = network.widths[layer]
        output_count = network.widths[layer + 1]
        inputs = workspace + network.unit_starts[layer]
        input_errors = errors + network.unit_starts[layer]
        add_weight_gradient(
            gradient + network.matrix_starts[layer],
            inputs,
            input_count + 1,
            errors + network.unit_starts[layer + 1],
            output_count,
            input_errors,
        )
        if layer == 0:
            return
        multiply(Product(
            result=input_errors,
            matrix=&network.parameter_view[network.matrix_starts[layer]],
            tiles=errors + network.unit_starts[layer + 1],
            row_count=input_count,
            row_stride=output_count,
            inner_count=output_count,
            inner_stride=1,
            minimum=-INFINITY,
        ))
        for index in range(input_count * TILE):
            input_errors[index] *= inputs[index] > 0


cdef void add_weight_gradient(
    float* gradient,
    const float* inputs,
    Py_ssize_t input_count,
    const float* errors,
    Py_ssize_t output_count,
    float* scratch,
) noexcept nogil:
    """Add `inputs` times the transposed `errors`. `scratch` is as large as `inputs`."""
    cdef float[TILE * TILE] transposed
    cdef Py_ssize_t tile_index, first, count, row, column, lane
    memset(transposed, 0, sizeof(transposed))
    for tile_index in range(count_tiles(output_count)):
        first = tile_index * TILE
        count = min(output_count - first, <Py_ssize_t>TILE)
        for column in range(count):
            for lane in range(TILE):
                transposed[lane * TILE + column] = errors[(first + column) * TILE + lane]
        multiply(Product(scratch, inputs, &transposed[0], input_count, TILE, TILE, 1, -INFINITY))
        for row in range(input_count):
            for column in range(count):
                gradient[row * output_count + first + column] += scratch[row * TILE + column]
