"""An immutable snapshot of a learner's parameters, which an update can read without the GIL."""

UPDATE_KINDS = {
    "sample_average": SAMPLE_AVERAGE,
    "step_size": STEP_SIZE,
    "off_policy_prediction": OFF_POLICY_PREDICTION,
    "off_policy_control": OFF_POLICY_CONTROL,
    "retrace": RETRACE,
    "custom": CUSTOM,

}

TRUNCATIONS = {"bootstrap": BOOTSTRAP, "terminal": ZERO_TAIL, "skip": SKIP}

cdef enum:
    MAX_CACHED_CELLS = 1 << 15  # a larger value table is assumed to exceed the CPU cache


@cython.final
cdef class LearnerConfig:
    def __cinit__(
        self,
        kind,
        double gamma,
        truncation,
        bint first_visit=False,
        bint state_values=False,
        double step_size=0,
        double forgetting=0,
        step_size_function=None,
        sampling=None,
        double trace=1,
        const double[:, ::1] target_table=None,
    ):
        if not (0 <= step_size <= 1 and (forgetting == 0 or forgetting >= 1)):
            raise ValueError(
                "step_size must be between 0 and 1, and forgetting 0 or at least 1, "
                f"got {step_size} and {forgetting}"
            )
        self.config.kind, self.config.truncation = UPDATE_KINDS[kind], TRUNCATIONS[truncation]
        self.config.gamma, self.config.first_visit, self.config.trace = gamma, first_visit, trace
        self.config.state_values = state_values or self.config.kind == OFF_POLICY_PREDICTION
        self.step_size_function, self.target_table = step_size_function, target_table
        self.config.step_size = StepSize(step_size, forgetting, <PyObject*>step_size_function, NULL)
        self.config.sampling = ImportanceCoefficients(0, 1, True)
        if sampling is not None:
            self.config.sampling = sampling
        fill_coefficients(self.coefficients, gamma, self.config.sampling, first_visit)
        self.config.coefficients = self.coefficients

    cdef int init_context(
        self, UpdateContext* context, ValueTable table, Buffer step_size_cache
    ) except -1:
        """Set every field of `context` except `batch`.

        The context is valid while the lock of `table` is held and `table` does not grow.
        """
        if self.config.state_values:
            table.keep_state_values()
        if self.config.kind == OFF_POLICY_CONTROL or self.config.kind == RETRACE:
            table.reset_argmax_cache()
        context.config, context.view, context.table = self.config, table.view, <void*>table
        context.cells, context.state_cells = table.view.cells, table.view.state_cells
        context.action_of = table.pairs.action_of
        context.large = table.pairs.count > MAX_CACHED_CELLS
        if self.step_size_function is not None and step_size_cache is not None:
            context.config.step_size.cache = <StepSizeCacheEntry*>step_size_cache.reserve(
                STEP_SIZE_CACHE_ENTRIES * sizeof(StepSizeCacheEntry)
            )
        return 0
