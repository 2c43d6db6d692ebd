"""The loss that draws a student's latents to a teacher's centroids (Kollia et al. 2019, Eq. 20-24)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike

from latentjax.errors import InputError

FORMS = ("cross_entropy", "squared", "printed")


def centroid_loss(
    latents: ArrayLike,
    labels: ArrayLike,
    centroids: ArrayLike,
    centroid_labels: ArrayLike,
    *,
    form: str = "cross_entropy",
    temperature: ArrayLike | None = None,
    guides: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean loss of `latents` (n, d), each against the nearest of `centroids` (k, d) that has its label.

    With `G` the squared distances to the centroids, and `z` the one-hot choice of that nearest one:

    - `cross_entropy` is `-sum(z * log softmax(-G / T))`.
    - `squared` is `mean((z - softmax(-G / T)) ** 2)`.
    - `printed` is Eq. 24, `mean((z - (1 - softmax(G / T))) ** 2)`. It cannot reach zero unless k is 2.

    Args:
        labels: Integers (n,), as are `centroid_labels` (k,). One that no centroid has raises `ValueError`, or
            under `jit` gives NaN.
        temperature: `T`. By default a quarter of the median squared distance between centroids, so that the
            scale of the latents does not matter; for `printed` it is 1, as in the paper.
        guides: Points (n, d) that choose the nearest centroid in place of `latents`, such as a teacher's.
        weights: Of the rows (n,), in the mean. A row of weight zero may have any label.
    """
    if form not in FORMS:
        raise InputError(f"form must be {' or '.join(FORMS)}, but is {form!r}.")
    if temperature is not None and not isinstance(temperature, Tracer) and not np.asarray(temperature) > 0:
        raise InputError(f"temperature must be above 0, but is {temperature}.")
    latents, centroids = _points("latents", latents), _points("centroids", centroids)
    guides = latents if guides is None else _points("guides", guides)
    if latents.shape[1] != centroids.shape[1] or guides.shape != latents.shape:
        raise InputError(
            f"latents have shape {latents.shape}, guides {guides.shape} and centroids {centroids.shape}. "
            "They must be equally wide: map the latents to the centroids' width with a linear layer."
        )
    labels = _column("labels", labels, len(latents))
    own = labels[:, None] == _column("centroid_labels", centroid_labels, len(centroids))
    weights = _column("weights", np.ones(len(latents)) if weights is None else weights, len(latents))
    stranded = ~own.any(axis=1) & (weights != 0)
    if not isinstance(stranded, Tracer) and stranded.any():
        raise InputError(f"No centroid has the label {labels[stranded][0]}. Each class needs at least one.")

    nearest = jnp.where(own, _squares(guides, centroids), jnp.inf).argmin(axis=1)
    chosen = jax.nn.one_hot(nearest, len(centroids))
    if temperature is None:
        temperature = 1.0 if form == "printed" else _usual_temperature(centroids)
    scaled = _squares(latents, centroids) / temperature
    if form == "cross_entropy":
        losses = -jnp.sum(chosen * jax.nn.log_softmax(-scaled), axis=1)
    else:
        closeness = jax.nn.softmax(-scaled) if form == "squared" else 1 - jax.nn.softmax(scaled)
        losses = jnp.mean((chosen - closeness) ** 2, axis=1)
    total = weights.sum()
    return jnp.where(stranded.any(), jnp.nan, jnp.sum(weights * losses) / jnp.where(total == 0, 1, total))


def _squares(points: Array, centroids: Array) -> Array:
    """Eq. 23, by plain differences, which stay accurate far from the origin."""
    return jnp.sum((points[:, None] - centroids) ** 2, axis=-1)


def _usual_temperature(centroids: Array) -> Array:
    if len(centroids) == 1:
        return jnp.ones(())
    apart = jnp.median(_squares(centroids, centroids)[np.triu_indices(len(centroids), 1)])
    return jax.lax.stop_gradient(jnp.where(apart > 0, apart / 4, 1))


def _points(name: str, value: ArrayLike) -> Array:
    array = jnp.asarray(value)
    if array.ndim != 2 or 0 in array.shape:
        raise InputError(f"{name} must be a matrix with at least one row, but has shape {array.shape}.")
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def _column(name: str, value: ArrayLike, length: int) -> Array:
    array = value if isinstance(value, Array) else np.asarray(value)
    if array.dtype.kind in "OSU":
        raise InputError(f"{name} must hold numbers, but has dtype {array.dtype}. Number the classes first.")
    if array.shape != (length,):
        raise InputError(f"{name} must have shape ({length},), but has {array.shape}.")
    return jnp.asarray(array)
