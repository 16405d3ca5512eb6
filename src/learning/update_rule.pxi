"""The interface of the update rules."""

TRUNCATIONS = {"bootstrap": BOOTSTRAP, "terminal": ZERO_TAIL, "skip": SKIP}

cdef enum:
    MAX_CACHED_CELLS = 1 << 15  # a larger value table is assumed to exceed the CPU cache


cdef class UpdateRule:
    """A kernel and an immutable copy of its parameters, which it can read without the GIL.

    A subclass declares its capabilities in `__cinit__`, and overrides `apply`.
    """

    def __cinit__(
        self,
        double gamma=1,
        truncation="terminal",
        *,
        bint first_visit=False,
        bint state_values=False,
        double step_size=0,
        double forgetting=0,
        step_size_function=None,
        sampling=None,
        **_subclass_arguments,
    ):
        if not (0 <= step_size <= 1 and (forgetting == 0 or forgetting >= 1)):
            raise ValueError(
                "step_size must be between 0 and 1, and forgetting 0 or at least 1, "
                f"got {step_size} and {forgetting}"
            )
        self.config.gamma = gamma
        self.config.truncation = TRUNCATIONS[truncation]
        self.config.first_visit = self.config.reads_repeats = first_visit
        self.config.state_values = state_values
        self.step_size_function = step_size_function
        self.config.step_size = StepSize(step_size, forgetting, <PyObject*>step_size_function, NULL)
        self.config.may_raise = step_size_function is not None
        self.config.sampling = ImportanceCoefficients(0, 1, False)
        if sampling is not None:
            self.config.sampling = sampling
        fill_coefficients(self.coefficients, gamma, self.config.sampling, first_visit)
        self.config.coefficients = self.coefficients

    @property
    def needs_behaviour(self):
        return self.config.needs_behaviour

    @property
    def state_values(self):
        return self.config.state_values

    @property
    def counts_transitions(self):
        return self.config.counts_transitions

    cdef int init_context(
        self, UpdateContext* context, ValueTable table, Buffer step_size_cache
    ) except -1:
        """Set every field of `context` except `batch`.

        The context is valid while the lock of `table` is held and `table` does not grow.
        """
        if self.config.state_values:
            table.keep_state_values()
        if self.config.maximizes:
            table.reset_argmax_cache()
        context.config = self.config
        context.table = <void*>table
        context.final_masks = MaskView(NULL, 0, NULL, False, NULL)
        context.view = table.view
        context.cells = table.view.cells
        context.state_cells = table.view.state_cells
        context.declared_action_count = len(table.declared_actions or ())
        context.large = table.pairs.count > MAX_CACHED_CELLS
        if self.step_size_function is not None and step_size_cache is not None:
            context.config.step_size.cache = <StepSizeCacheEntry*>step_size_cache.reserve(
                STEP_SIZE_CACHE_ENTRIES * sizeof(StepSizeCacheEntry)
            )
        return 0

    cdef Py_ssize_t apply(self, const UpdateContext* context) except -1 nogil:
        """Learn from `context.batch`, and return the number of steps with a nonzero weight."""
        raise NotImplementedError("a subclass of Learner must define __call__(episode, policy)")

    cdef void record_mask(self, ActionRow actions) noexcept nogil:
        """If `counts_transitions`, note the legal actions of a state that the engine has found."""
