"""The parameters of a network: their first values, and gradient ascent."""

import numpy as np

from mcx._core.network import Network
from mcx.common.types import Float32Array, FloatArray

MOMENTUM_DECAY = 0.9
SQUARE_DECAY = 0.99
COVARIANCE_DECAY = 0.98
BASIS_PERIOD = 20  # in steps
MAX_ROTATED_SIZE = 256  # of a layer's inputs and outputs; a larger one gets plain Adam
WARM_UP_STEPS = 50
DAMPING = 1e-6  # of the mean square
MIN_SQUARE = 1e-20
MAX_SCALE_GROWTH = 100
MIN_RELATIVE_SCALE = 1e-9  # of a field's magnitude; a smaller deviation is rounding error


class NetworkOptimizer:
    """Adam in the eigenbasis of each layer's gradients: SOAP (Vyas and others, 2024).

    ReLU units are strongly correlated, so plain Adam needs a rate at which most of them die.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.layers = list(map(LayerOptimizer, network.split_layers(network.parameters)))
        self.step_count = 0

    def ascend(self, gradient: Float32Array, learning_rate: float) -> None:
        """Take one step."""
        self.step_count += 1
        learning_rate *= min(self.step_count / WARM_UP_STEPS, 1)
        square_weight = max(1 - SQUARE_DECAY, 1 / self.step_count)
        for layer, matrix in zip(self.layers, self.network.split_layers(gradient), strict=True):
            if layer.covariances:
                layer.update_bases(matrix, self.step_count % BASIS_PERIOD == 0)
            layer.ascend(matrix, learning_rate, square_weight)


class LayerOptimizer:
    """Updates `weights` in place. Its moments are in the bases of the inputs and the outputs."""

    def __init__(self, weights: Float32Array) -> None:
        sizes = weights.shape if max(weights.shape) <= MAX_ROTATED_SIZE else ()
        self.weights = weights
        self.momentum = np.zeros_like(weights)
        self.squares = np.zeros_like(weights)
        self.covariances = [np.zeros((size, size), np.float32) for size in sizes]
        self.bases = [np.eye(size, dtype=np.float32) for size in sizes]

    def update_bases(self, gradient: Float32Array, is_due: bool) -> None:
        """Add `gradient` to the covariances. If `is_due`, move to their eigenvectors."""
        for covariance, matrix in zip(self.covariances, (gradient, gradient.T), strict=True):
            covariance *= COVARIANCE_DECAY
            covariance += matrix @ matrix.T
        if is_due:
            bases = [np.linalg.eigh(covariance).eigenvectors for covariance in self.covariances]
            left, right = (new.T @ old for new, old in zip(bases, self.bases, strict=True))
            self.momentum = left @ self.momentum @ right.T
            self.squares = left**2 @ self.squares @ right.T**2
            self.bases = bases

    def ascend(self, gradient: Float32Array, learning_rate: float, square_weight: float) -> None:
        if self.bases:
            gradient = self.bases[0].T @ gradient @ self.bases[1]
        self.momentum += (1 - MOMENTUM_DECAY) * (gradient - self.momentum)
        self.squares += square_weight * (gradient * gradient - self.squares)
        damping = DAMPING * float(self.squares.sum()) / self.squares.size + MIN_SQUARE
        step = learning_rate * self.momentum / np.sqrt(self.squares + damping)
        self.weights += self.bases[0] @ step @ self.bases[1].T if self.bases else step


def randomise_parameters(network: Network, rng: np.random.Generator) -> None:
    """Draw weights that preserve the variance of the units (He and others, 2015)."""
    layers = network.split_layers(network.parameters)
    for layer in layers:
        layer[:] = rng.normal(0, np.sqrt(2 / len(layer)), layer.shape)
    layers[-1][-1] = 0


def standardise_inputs(network: Network, states: FloatArray) -> None:
    """Give the fields of `states` mean 0 and deviation 1, but keep the network's function.

    The exception is a field whose range has exploded. Its weights were not fitted to that range,
    and would become too large for the optimizer to correct.
    """
    magnitudes = np.abs(states).max(axis=0, initial=np.finfo(float).tiny)  # squares may overflow
    offsets = (states / magnitudes).mean(axis=0) * magnitudes
    scales = (states / magnitudes).std(axis=0) * magnitudes
    scales = np.where(scales > MIN_RELATIVE_SCALE * magnitudes, scales, network.scales)
    layer = network.split_layers(network.parameters)[0]
    is_kept = scales < MAX_SCALE_GROWTH * network.scales
    weights, old_scales = layer[:-1][is_kept], network.scales[is_kept, None]
    if weights.any():
        layer[-1] += (weights * (offsets - network.offsets)[is_kept, None] / old_scales).sum(axis=0)
        layer[:-1][is_kept] = weights * scales[is_kept, None] / old_scales
    network.offsets[:] = offsets
    network.scales[:] = scales
