"""A simulator and a network with two hidden layers, fused by hand into one Numba loop."""

import numpy as np
from numba import njit


@njit(fastmath=True, forceinline=True)
def accumulate_rows(inputs, weights, biases, outputs):
    """Apply a layer whose `weights` are [input, output], four rows to each pass over `outputs`."""
    for column in range(len(outputs)):
        outputs[column] = biases[column]
    remainder = len(inputs) % 4
    for row in range(remainder):
        value = inputs[row]
        for column in range(len(outputs)):
            outputs[column] += value * weights[row, column]
    for block in range(len(inputs) // 4):
        row = remainder + 4 * block
        a, b, c, d = inputs[row], inputs[row + 1], inputs[row + 2], inputs[row + 3]
        for column in range(len(outputs)):
            outputs[column] += (
                a * weights[row, column]
                + b * weights[row + 1, column]
                + c * weights[row + 2, column]
                + d * weights[row + 3, column]
            )


@njit(fastmath=True, forceinline=True)
def compute_dot_products(inputs, weights, biases, outputs):
    """Apply a layer whose `weights` are [output, input]."""
    for row in range(len(outputs)):
        total = biases[row]
        for column in range(len(inputs)):
            total += inputs[column] * weights[row, column]
        outputs[row] = total


@njit(fastmath=True, forceinline=True)
def apply_relu(values):
    for index in range(len(values)):
        values[index] = max(values[index], np.float32(0))


def compile_loop(reset, step, arrays, is_transposed):
    """Return `run(rng, episodes, max_steps)`, the total reward of the network in `arrays`.

    The fields of a state must have one type.
    """
    reset = njit(reset, forceinline=True)
    step = njit(step, forceinline=True)
    apply_layer = compute_dot_products if is_transposed else accumulate_rows
    weights = tuple(np.ascontiguousarray(w.T if is_transposed else w) for w in arrays["weights"])
    parameters = weights, tuple(arrays["biases"]), arrays["offsets"], 1 / arrays["scales"]

    @njit(fastmath=True)
    def run(rng, episodes, max_steps, weights, biases, offsets, inverse_scales):
        first_weights, second_weights, output_weights = weights
        first_biases, second_biases, output_biases = biases
        inputs = np.empty(len(offsets), np.float32)
        first = np.empty_like(first_biases)
        second = np.empty_like(second_biases)
        logits = np.empty_like(output_biases)
        total = 0.0
        for _ in range(episodes):
            state = reset(rng)
            for _ in range(max_steps):
                for field in range(len(state)):
                    inputs[field] = (state[field] - offsets[field]) * inverse_scales[field]
                apply_layer(inputs, first_weights, first_biases, first)
                apply_relu(first)
                apply_layer(first, second_weights, second_biases, second)
                apply_relu(second)
                apply_layer(second, output_weights, output_biases, logits)
                action = 0
                for index in range(1, len(logits)):
                    if logits[index] > logits[action]:
                        action = index
                state, reward, terminated = step(state, action, rng)
                total += reward
                if terminated:
                    break
        return total

    return lambda rng, episodes, max_steps: run(rng, episodes, max_steps, *parameters)
