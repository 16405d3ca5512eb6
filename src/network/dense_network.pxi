"""A ReLU network in float32, evaluated on a tile of states at a time.

Each state has a vector lane, and every sum has a fixed order. A state's logits therefore depend
neither on its neighbours nor on the instruction set.
"""

cdef enum:
    TILE = 32  # gcc unrolls a loop of 16 or fewer instead of vectorising it
    TILE_BYTES = TILE * 4
    MAX_LAYERS = 16
    MAX_PARAMETERS = 1 << 24
    MAX_INPUT = 1_000_000  # in magnitude, after standardisation

MAX_LAYER_COUNT = MAX_LAYERS

cdef extern from *:
    """
    MCX_VARIANTS(mcx_multiply)
    MCX_VARIANTS(mcx_find_maxima)
    """
    const Variant multiply_variants "mcx_multiply_variants"[3]
    const Variant find_maxima_variants "mcx_find_maxima_variants"[3]

cdef struct Product:  # result[row] = max(minimum, the sum over k of matrix[row, k] * tiles[k])
    float* result
    const float* matrix
    const float* tiles
    Py_ssize_t row_count, row_stride
    Py_ssize_t inner_count, inner_stride
    float minimum

cdef struct MaximaRequest:
    const float* tiles
    int32_t row_count
    int32_t* rows


cdef inline Py_ssize_t count_tiles(Py_ssize_t lane_count) noexcept nogil:
    return (lane_count + TILE - 1) // TILE


cdef void multiply_tiles "mcx_multiply"(void* argument) noexcept nogil:
    cdef Product product = (<Product*>argument)[0]
    cdef Py_ssize_t pair
    for pair in range(product.row_count // 2):
        multiply_rows(&product, 2 * pair, 2)
    if product.row_count % 2:
        multiply_rows(&product, product.row_count - 1, 1)


cdef inline void multiply_rows(const Product* product, Py_ssize_t first, int count) noexcept nogil:
    cdef float[2][TILE] sums
    cdef float[2] weights
    cdef const float* matrix = product.matrix + first * product.row_stride
    cdef Py_ssize_t row, k, lane
    for row in range(count):
        for lane in range(TILE):
            sums[row][lane] = matrix[row * product.row_stride] * product.tiles[lane]
    for k in range(1, product.inner_count):
        for row in range(count):
            weights[row] = matrix[row * product.row_stride + k * product.inner_stride]
        for lane in range(TILE):
            for row in range(count):
                sums[row][lane] += weights[row] * product.tiles[k * TILE + lane]
    for row in range(count):
        for lane in range(TILE):
            product.result[(first + row) * TILE + lane] = max(product.minimum, sums[row][lane])


cdef inline void multiply(Product product) noexcept nogil:
    multiply_variants[chosen_variant](&product)


cdef void find_maxima "mcx_find_maxima"(void* argument) noexcept nogil:
    """Write the first row of each lane that has its maximum."""
    cdef MaximaRequest request = (<MaximaRequest*>argument)[0]
    cdef float[TILE] maxima
    cdef int32_t[TILE] rows
    cdef float value
    cdef int32_t row
    cdef Py_ssize_t lane
    for lane in range(TILE):
        maxima[lane] = request.tiles[lane]
        rows[lane] = 0
    for row in range(1, request.row_count):
        for lane in range(TILE):
            value = request.tiles[<Py_ssize_t>row * TILE + lane]
            rows[lane] = max(rows[lane], row * (value > maxima[lane]))
            maxima[lane] = max(maxima[lane], value)
    memcpy(request.rows, rows, sizeof(rows))


cdef inline int32_t find_best_legal(
    const float* logits, const uint8_t* mask, Py_ssize_t action_count
) noexcept nogil:
    """Return the first best action of the lane that starts at `logits`, or -1 if none is legal."""
    cdef Py_ssize_t action, best = -1
    for action in range(action_count):
        if mask[action] and (best < 0 or logits[action * TILE] > logits[best * TILE]):
            best = action
    return <int32_t>best


@cython.final
cdef class Network:
    """Layers of `sizes`, from the state's fields to the actions, whose parameters are all 0.

    The input is (state - offsets) / scales. `parameters` has a matrix [input, output] for each
    layer, with the biases as its last row. The arrays are edited in place.
    """

    cdef readonly tuple sizes
    cdef readonly object parameters, offsets, scales
    cdef float[::1] parameter_view
    cdef double[::1] offset_view, scale_view
    cdef Py_ssize_t layer_count, field_count, action_count
    cdef Py_ssize_t[MAX_LAYERS + 1] widths
    cdef Py_ssize_t[MAX_LAYERS + 1] matrix_starts
    cdef Py_ssize_t[MAX_LAYERS + 2] unit_starts  # in a workspace; each layer ends in a tile of ones

    def __cinit__(self, sizes):
        self.sizes = tuple(map(operator.index, sizes))
        counts = [(input_count + 1) * size for input_count, size in pairwise(self.sizes)]
        is_valid = 1 <= len(counts) <= MAX_LAYERS and min(self.sizes) >= 1
        if not (is_valid and sum(counts) <= MAX_PARAMETERS):
            raise ValueError(
                f"a network has 1 to {MAX_LAYERS} layers of positive size and at most "
                f"{MAX_PARAMETERS:,} parameters, got the sizes {self.sizes!r:.200}"
            )
        self.layer_count = len(counts)
        for layer, size in enumerate(self.sizes):
            self.widths[layer] = size
            self.matrix_starts[layer] = sum(counts[:layer])
            self.unit_starts[layer + 1] = self.unit_starts[layer] + (size + 1) * TILE
        self.field_count = self.widths[0]
        self.action_count = self.widths[self.layer_count]
        self.parameter_view = self.parameters = np.zeros(sum(counts), np.float32)
        self.offset_view = self.offsets = np.zeros(self.field_count)
        self.scale_view = self.scales = np.ones(self.field_count)

    def __reduce__(self):
        return Network, (self.sizes,), (self.parameters, self.offsets, self.scales)

    def __setstate__(self, arrays):
        self.parameters[:], self.offsets[:], self.scales[:] = arrays

    def assign(self, Network other not None):
        """Copy the arrays of `other`, which has the same sizes."""
        self.__setstate__((other.parameters, other.offsets, other.scales))

    def split_layers(self, parameters):
        """Return views of the matrices of `parameters`, or of another array of that size."""
        return [
            parameters[self.matrix_starts[layer]:][:(input_count + 1) * size].reshape(-1, size)
            for layer, (input_count, size) in enumerate(pairwise(self.sizes))
        ]

    def find_best_actions(self, const double[:, ::1] states not None, const uint8_t[:, ::1] masks):
        """Return the index of each state's best action, within `masks` unless that is None."""
        cdef Py_ssize_t tile_index, first, lane, count = states.shape[0]
        if states.shape[1] != self.field_count or not (
            masks is None or (masks.shape[0] == count and masks.shape[1] == self.action_count)
        ):
            raise ValueError(f"states or masks do not match the sizes {self.sizes}")
        result = np.empty(count + TILE, np.int32)
        cdef int32_t[::1] actions = result
        cdef Buffer buffer = Buffer()
        cdef float* workspace = self.reserve_workspace(buffer)
        cdef const float* logits
        with nogil:
            for tile_index in range(count_tiles(count)):
                first = tile_index * TILE
                for lane in range(min(count - first, <Py_ssize_t>TILE)):
                    self.load_state(workspace, lane, &states[first + lane, 0])
                logits = self.select_greedy(workspace, &actions[first])
                for lane in range(0 if masks is None else min(count - first, <Py_ssize_t>TILE)):
                    actions[first + lane] = find_best_legal(
                        logits + lane, &masks[first + lane, 0], self.action_count
                    )
        return result[:count]

    cdef float* reserve_workspace(self, Buffer buffer) except NULL:
        """Return aligned memory for the units of every layer."""
        cdef Py_ssize_t layer, lane, size = self.unit_starts[self.layer_count + 1]
        cdef uintptr_t address = <uintptr_t>buffer.reserve(size * sizeof(float) + TILE_BYTES)
        cdef float* workspace = <float*>(address + -address % TILE_BYTES)
        for layer in range(self.layer_count):
            for lane in range(TILE):
                workspace[self.unit_starts[layer + 1] - TILE + lane] = 1
        return workspace

    cdef inline void load_state(
        self, float* workspace, Py_ssize_t lane, const double* fields
    ) noexcept nogil:
        cdef double value
        cdef Py_ssize_t field
        for field in range(self.field_count):
            value = (fields[field] - self.offset_view[field]) / self.scale_view[field]
            workspace[field * TILE + lane] = <float>min(max(value, -MAX_INPUT), MAX_INPUT)

    cdef const float* compute_logits(self, float* workspace) noexcept nogil:
        """Return the logits [action, lane] of the loaded states."""
        cdef Py_ssize_t layer
        for layer in range(self.layer_count):
            multiply(Product(
                result=workspace + self.unit_starts[layer + 1],
                matrix=&self.parameter_view[self.matrix_starts[layer]],
                tiles=workspace + self.unit_starts[layer],
                row_count=self.widths[layer + 1],
                row_stride=1,
                inner_count=self.widths[layer] + 1,
                inner_stride=self.widths[layer + 1],
                minimum=0 if layer + 1 < self.layer_count else -INFINITY,
            ))
        return workspace + self.unit_starts[self.layer_count]

    cdef const float* select_greedy(self, float* workspace, int32_t* actions) noexcept nogil:
        """Write the best action of each lane, and return the logits."""
        cdef MaximaRequest request = MaximaRequest(
            self.compute_logits(workspace), <int32_t>self.action_count, actions
        )
        find_maxima_variants[chosen_variant](&request)
        return request.tiles
