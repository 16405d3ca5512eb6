"""The values of limits.pxd, for mcx.common.limits."""

KERNEL_LIMITS = MAX_STATES, MAX_PAIRS, MAX_EPISODE_STEPS, MAX_THREADS, get_max_reward()
