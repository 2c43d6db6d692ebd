"""ResNet-50 v1.5 (He et al. 2016) as a feature extractor, with batch norm folded into the kernels."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from latentjax.models import winograd

BLOCKS = (3, 4, 6, 3)
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_SPREAD = np.array([0.229, 0.224, 0.225], np.float32)


class Conv(nn.Module):
    """A convolution padded as PyTorch pads it; `SAME` differs at stride 2."""

    features: int
    size: int
    stride: int = 1
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape).astype(self.dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        x = x.astype(self.dtype)
        # Accelerators otherwise round float32 inputs to 10 or 7 bits.
        precision = jax.lax.Precision.HIGHEST
        if self.has_variable("winograd", "kernel"):
            return winograd.convolve(x, self.get_variable("winograd", "kernel")) + bias
        # XLA's CPU convolutions have no bfloat16 kernels, but its matrix products do. A GPU is twice as fast
        # with convolutions throughout, and with activations that stay in bfloat16.
        reduced, on_cpu = self.dtype != jnp.float32, jax.default_backend() == "cpu"
        as_product = (on_cpu and self.size <= 3) if reduced else self.size == 1
        if as_product:
            x = _patches(x, self.size, self.stride)
            rows, columns = x.reshape(-1, x.shape[-1]), kernel.reshape(-1, self.features)
            y = jnp.dot(rows, columns, precision=precision, preferred_element_type=jnp.float32)
            return (y + bias).reshape(*x.shape[:-1], -1)
        padding = [(self.size // 2, self.size // 2)] * 2
        layout = ("NHWC", "HWIO", "NHWC")
        strides = (self.stride, self.stride)
        y = jax.lax.conv_general_dilated(x, kernel, strides, padding, None, None, layout, precision=precision)
        return y + (bias if on_cpu else bias.astype(self.dtype))


def _patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    """Each output position's `size * size` neighbours, side by side on the last axis."""
    (_, height, width, _), edge = x.shape, (size // 2, size // 2)
    x = jnp.pad(x, ((0, 0), edge, edge, (0, 0)))
    return jnp.concatenate(
        [x[:, i : i + height : stride, j : j + width : stride] for i in range(size) for j in range(size)], axis=-1
    )


def _max_pool(x: jax.Array) -> jax.Array:
    """3 x 3 at stride 2 of an even-sized image, then ReLU. Three times as fast on a CPU as `reduce_window`."""
    x = jnp.pad(x, ((0, 0), (1, 0), (1, 0), (0, 0)))
    x = jnp.maximum(jnp.maximum(x[:, :-1:2], x[:, 1::2]), x[:, 2::2])
    return nn.relu(jnp.maximum(jnp.maximum(x[:, :, :-1:2], x[:, :, 1::2]), x[:, :, 2::2]))


class Bottleneck(nn.Module):
    width: int
    stride: int
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = nn.relu(Conv(self.width, 1, 1, self.dtype, name="reduce")(x))
        y = nn.relu(Conv(self.width, 3, self.stride, self.dtype, name="spatial")(y))
        y = Conv(4 * self.width, 1, 1, self.dtype, name="expand")(y)
        if x.shape != y.shape:
            x = Conv(4 * self.width, 1, self.stride, self.dtype, name="shortcut")(x)
        return nn.relu(x + y)


class ResNet50(nn.Module):
    """From pixels `[batch, height, width, 3]` on a scale of 0 to 255 to pooled features of stage `stages`."""

    stages: int = 4
    pooling: tuple[str, ...] = ("mean",)
    dtype: Any = jnp.float32

    @property
    def features(self) -> int:
        return 128 * 2**self.stages * len(self.pooling)

    @nn.nowrap
    def frozen_variables(self, params: Any) -> dict[str, Any]:
        """Variables for `apply` when the weights will not change, with kernels in the form that runs fastest."""
        if self.dtype != jnp.float32:
            return {"params": jax.tree.map(lambda x: x.astype(self.dtype) if x.ndim > 1 else x, params)}
        # A stage's first block has stride 2, and the last stage's images are too small to gain.
        blocks = [
            name for name in params if name[:6] == "stage1" or (name[:6] in ("stage2", "stage3") and name[-1] != "0")
        ]
        transformed = {
            name: {"spatial": {"kernel": winograd.transform_kernel(params[name]["spatial"]["kernel"])}}
            for name in blocks * (jax.default_backend() == "cpu")
        }
        return {"params": params, "winograd": transformed}

    @nn.nowrap
    def apply_frozen(self, variables: Any, pixels: jax.Array, **options: Any) -> Any:
        return self.apply(variables, pixels, one_by_one=jax.default_backend() == "cpu", **options)

    @nn.nowrap
    def by_place(self, last_layer: np.ndarray) -> np.ndarray:
        return np.tile(last_layer, len(self.pooling))

    @nn.compact
    def __call__(self, pixels: jax.Array, one_by_one: bool = False) -> jax.Array:
        """With `one_by_one`, images pass the first two stages singly, and the rest together.

        That is fastest on a CPU: one image's early activations fit the cache, while the large kernels of the late
        stages are packed anew for each product.
        """
        if one_by_one:
            each = nn.scan(
                lambda module, _, image: (None, module._early(image[None])[0]),
                variable_broadcast=True,
                split_rngs={},
                check_constancy_invariants=False,
            )
            x = each(self, None, pixels)[1]
        else:
            x = self._early(pixels)
        x = self._stages(x, range(2, self.stages)).astype(jnp.float32)
        self.sow("intermediates", "last_layer", x)
        pools: dict[str, Any] = {"mean": jnp.mean, "max": jnp.max}
        return jnp.concatenate([pools[name](x, axis=(1, 2)) for name in self.pooling], axis=-1)

    @nn.nowrap
    def _early(self, pixels: jax.Array) -> jax.Array:
        x = (pixels.astype(jnp.float32) / 255 - IMAGENET_MEAN) / IMAGENET_SPREAD
        return self._stages(_max_pool(Conv(64, 7, 2, self.dtype, name="stem")(x)), range(min(self.stages, 2)))

    @nn.nowrap
    def _stages(self, x: jax.Array, stages: range) -> jax.Array:
        for stage in stages:
            for block in range(BLOCKS[stage]):
                stride = 2 if stage > 0 and block == 0 else 1
                x = Bottleneck(64 * 2**stage, stride, self.dtype, name=f"stage{stage + 1}_{block}")(x)
        return x
