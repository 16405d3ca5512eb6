"""The backward return loop."""


cdef inline double discount_return(double reward, double gamma, double next_return) noexcept nogil:
    """G_t = R_{t+1} + gamma G_{t+1} (3.9)."""
    return reward + gamma * next_return


cdef inline Py_ssize_t compute_episode_returns(
    const Step* steps, Py_ssize_t size, double gamma, double* returns
) noexcept nogil:
    """Write each episode's return, without bootstrapping, and return the episode count."""
    cdef double[2] gammas = [gamma, 0]
    cdef Py_ssize_t t, episode = -1
    cdef double g = 0
    for t in range(size):
        g = discount_return(steps[t].reward, gammas[steps[t].flags & EPISODE_END], g)
        episode += steps[t].flags & EPISODE_END
        returns[episode] = g
    return episode + 1
