"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), which needs a quarter of the multiplications.

The matrices are those of Lavin and Gray (2016), "Fast algorithms for convolutional neural networks". cuDNN has
its own such kernels; XLA on a CPU has none.
"""

import jax
import jax.numpy as jnp
import numpy as np

_DATA = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_RESULT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float32)


def transform_kernel(kernel: np.ndarray) -> np.ndarray:
    """`[3, 3, in, out]` to `[36, in, out]`."""
    both_ways = np.kron(_KERNEL, _KERNEL).astype(np.float32)
    return (both_ways @ np.reshape(kernel, (9, -1))).reshape(36, *kernel.shape[2:])


def convolve(x: jax.Array, transformed: jax.Array) -> jax.Array:
    """Of `[batch, height, width, in]`, at stride 1 and with one pixel of zero padding."""
    batch, height, width, channels = x.shape
    down, across = -(-height // 4), -(-width // 4)
    x = jnp.pad(x, ((0, 0), (1, 4 * down + 1 - height), (1, 4 * across + 1 - width), (0, 0)))
    tiles = jnp.stack([x[:, i : i + 4 * down - 3 : 4, j : j + 4 * across - 3 : 4] for i in range(6) for j in range(6)])
    products = (np.kron(_DATA, _DATA) @ tiles.reshape(36, -1)).reshape(36, -1, channels) @ transformed
    y = (np.kron(_RESULT, _RESULT) @ products.reshape(36, -1)).reshape(4, 4, batch, down, across, -1)
    return y.transpose(2, 3, 0, 4, 1, 5).reshape(batch, 4 * down, 4 * across, -1)[:, :height, :width]
