"""Gradient ascent on the parameters of a network."""

import numpy as np

from mcx._core.common import ThreadPool
from mcx._core.network import Network, PolicyGradient
from mcx.common.types import FloatArray

MOMENTUM_DECAY = 0.9
SQUARE_DECAY = 0.99
MIN_SQUARE = 1e-20
MIN_RELATIVE_SCALE = 1e-9  # of a field's offset; a smaller deviation is rounding error
OUTPUT_GAIN = 1.0


class NetworkOptimizer:
    """Adam (Kingma and Ba, 2015), on the gradient that `PolicyGradient` computes."""

    def __init__(self, network: Network, thread_pool: ThreadPool | None) -> None:
        self.network = network
        self.gradient = PolicyGradient(network, thread_pool)
        self.momentum = np.zeros_like(network.parameters)
        self.squares = np.zeros_like(network.parameters)
        self.step_count = 0

    def ascend(self, gradient: np.ndarray, learning_rate: float) -> None:
        """Take one step."""
        self.step_count += 1
        self.momentum += (1 - MOMENTUM_DECAY) * (gradient - self.momentum)
        self.squares += max(1 - SQUARE_DECAY, 1 / self.step_count) * (gradient**2 - self.squares)
        self.network.parameters[:] += (
            learning_rate * self.momentum / np.sqrt(self.squares + MIN_SQUARE)
        )


def randomise_parameters(network: Network, rng: np.random.Generator) -> None:
    """Draw weights that preserve the variance of the units (He and others, 2015)."""
    layers = network.split_layers(network.parameters)
    for layer in layers:
        layer[:] = rng.normal(0, np.sqrt(2 / len(layer)), layer.shape)
    layers[-1][:] *= OUTPUT_GAIN
    layers[-1][-1] = 0


def standardise_inputs(network: Network, states: FloatArray) -> None:
    """Give the fields of `states` mean 0 and deviation 1, without changing the network's function."""
    magnitudes = np.abs(states).max(axis=0, initial=np.finfo(float).tiny)  # squares may overflow
    offsets = (states / magnitudes).mean(axis=0) * magnitudes
    scales = (states / magnitudes).std(axis=0) * magnitudes
    scales = np.where(scales > MIN_RELATIVE_SCALE * magnitudes, scales, network.scales)
    layer = network.split_layers(network.parameters)[0]
    if layer.any():
        layer[-1] += (layer[:-1] * ((offsets - network.offsets) / network.scales)[:, None]).sum(
            axis=0
        )
        layer[:-1] *= (scales / network.scales)[:, None]
    network.offsets[:] = offsets
    network.scales[:] = scales
