"""DINOv2-small (Oquab et al. 2024), a vision transformer, as a feature extractor."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from latentjax.models.resnet import IMAGENET_MEAN, IMAGENET_SPREAD

WIDTH, DEPTH, HEADS, PATCH = 384, 12, 6, 14


class Block(nn.Module):
    """Each layer scale is folded into the dense layer before it."""

    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def dense(name: str, width: int, x: jax.Array) -> jax.Array:
            return nn.Dense(width, dtype=self.dtype, name=name)(x)

        joined = dense("qkv", 3 * WIDTH, nn.LayerNorm(use_fast_variance=False, name="attention_norm")(x))
        query, key, value = joined.reshape(*x.shape[:2], 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        attention = nn.softmax((query @ key.mT).astype(jnp.float32) * (WIDTH // HEADS) ** -0.5)
        x += dense("attended", WIDTH, (attention.astype(self.dtype) @ value).swapaxes(1, 2).reshape(x.shape))
        hidden = dense("expand", 4 * WIDTH, nn.LayerNorm(use_fast_variance=False, name="mlp_norm")(x))
        return x + dense("reduce", WIDTH, nn.gelu(hidden, approximate=False))


class DINOv2(nn.Module):
    """From pixels `[batch, 224, 224, 3]` on a scale of 0 to 255 to the class token and the mean patch token."""

    dtype: Any = jnp.float32

    @property
    def features(self) -> int:
        return 2 * WIDTH

    @nn.nowrap
    def frozen_variables(self, params: Any) -> dict[str, Any]:
        return {"params": params}

    @nn.nowrap
    def apply_frozen(self, variables: Any, pixels: jax.Array, **options: Any) -> Any:
        return self.apply(variables, pixels, **options)

    @nn.nowrap
    def by_place(self, last_layer: np.ndarray) -> np.ndarray:
        """The class token has no place, so each of its features is put where the same feature of the patches is."""
        side = round((last_layer.shape[1] - 1) ** 0.5)
        return np.tile(last_layer[:, 1:].reshape(-1, side, side, WIDTH), 2)

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        x = (pixels.astype(jnp.float32) / 255 - IMAGENET_MEAN) / IMAGENET_SPREAD
        batch, side = len(x), x.shape[1] // PATCH
        patches = x.reshape(batch, side, PATCH, side, PATCH, 3).swapaxes(2, 3).reshape(batch, side**2, -1)
        # Accelerators otherwise round float32 inputs to 10 or 7 bits.
        with jax.default_matmul_precision("highest"):
            x = jnp.pad(nn.Dense(WIDTH, name="patches")(patches), ((0, 0), (1, 0), (0, 0)))
            # The first position holds the class token too.
            x += self.param("positions", nn.initializers.normal(0.02), (1 + side**2, WIDTH))
            for depth in range(DEPTH):
                x = Block(self.dtype, name=f"block_{depth}")(x)
        x = nn.LayerNorm(use_fast_variance=False, name="norm")(x)
        self.sow("intermediates", "last_layer", x)
        return jnp.hstack([x[:, 0], x[:, 1:].mean(axis=1)])
