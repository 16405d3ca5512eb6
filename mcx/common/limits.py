"""The limits on input. docs/api.md lists them."""

from mcx._core.common import KERNEL_LIMITS

MAX_STATES, MAX_PAIRS, MAX_EPISODE_STEPS, MAX_THREADS, MAX_REWARD = KERNEL_LIMITS
MAX_DECLARED_STATES = 2**63 - 1  # of a simulator
MAX_ACTIONS = 2**20
MAX_RECORDED_STEPS = 100_000_000  # in one call of play
MAX_SCHEDULE_ENTRIES = 2**27  # the horizon times the states of a time-dependent policy
MAX_HIDDEN_SIZE = 1024
MAX_ROLLOUT_MEMORY_BYTES = 2**21  # of a simulator, which each branch of a rollout copies
MAX_REGRESSION_FIELDS = 1000
MAX_REGRESSION_VALUES = 100_000_000  # the steps times the actions of a log
MAX_TREE_DEPTH = 20
MAX_RUNS = 10_000_000
MAX_FIXED_LENGTH = 10_000_000
MAX_DECKS = 10_000
DEFAULT_MAX_STEPS = 100_000  # if neither the environment nor the caller limits an episode

# The allowed difference between 1 and a sum of probabilities. Both admit float32 values.
TRANSITION_SUM_TOLERANCE = 1e-6
STRATEGY_SUM_TOLERANCE = 1e-5
