"""A model as a folder: `model.json` and orbax arrays. docs/model-format.md describes it."""

import hashlib
import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np

from latentjax.diagnosis.model import Model
from latentjax.errors import InputError
from latentjax.features.backbones import Backbone
from latentjax.runtime.outputs import PathLike, as_path
from latentjax.storage.contents import put_together, take_apart
from latentjax.storage.schema import Format5, newest

FORMAT = 5
MANIFEST, ARRAYS = "model.json", "arrays"


def identity(model: Model) -> str:
    """A digest of everything that the model held when it was first stored, or would hold if it were."""
    return model.stored_identity or _digest(*take_apart(model))


def write_model(model: Model, folder: Path) -> None:
    """Writes into a new `folder`. Use it inside `outputs.staged`, so that a model appears whole or not at all."""
    content, arrays = take_apart(model)
    folder.mkdir()
    libraries = {name: version(name) for name in ("latentjax", "jax", "flax", "optax", "orbax-checkpoint")}
    checksum = _digest(content, arrays)
    head = {
        "format": FORMAT,
        "identity": model.stored_identity or checksum,
        "checksum": checksum,
        "libraries": libraries,
    }
    (folder / MANIFEST).write_text(json.dumps({**head, "model": content}, indent=1), encoding="utf-8")
    from latentjax.runtime.array_files import save_tree  # Slow to import, and cross-validation stores no model.

    save_tree(folder / ARRAYS, arrays)
    # Orbax only checks that this marker exists, but writes the folder's full path into it.
    for marker in (folder / ARRAYS).rglob("commit_success.txt"):
        marker.write_bytes(b"")
    try:
        _read(folder)
    except InputError as error:
        raise InputError(f"The model could not be read back, so it was not kept. Try another folder. {error}") from None


def load_model(
    folder: PathLike,
    weights: PathLike | None = None,
    module: nn.Module | Sequence[nn.Module] = (),
    backbone: Backbone | None = None,
) -> Model:
    """Opens a stored model.

    `weights` says where its backbone's weights are, if they came from a folder. No code is stored, so a model with
    a user's own `module` or `backbone` needs that again.
    """
    stored, arrays, first_checksum = _read(as_path(folder))
    own: Any = module if isinstance(module, list | tuple) else [module] * (module is not None)
    if not all(isinstance(one, nn.Module) for one in own):
        raise InputError(f"module must be an instance of a flax.linen module, but is {module!r:.100}.")
    model = put_together(stored, arrays, str(as_path(weights)) if weights else None, own, backbone)
    object.__setattr__(model, "stored_identity", first_checksum)
    return model


def _read(folder: Path) -> tuple[Format5, dict[str, np.ndarray], str]:
    """A folder's content in the newest format, its arrays and its identity."""
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a model: it has no {MANIFEST}. Give the folder that train wrote.")
    try:
        stored = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if stored["format"] <= FORMAT:
            from latentjax.runtime.array_files import load_tree

            arrays, content, first = load_tree(folder / ARRAYS), stored["model"], stored["format"] == 1
            if _digest(content, arrays) != stored["identity" if first else "checksum"]:
                raise ValueError("its checksum does not match")
            return newest(stored["format"], content), arrays, stored["identity"]
    except Exception as error:  # Orbax and TensorStore report damage with many kinds of error.
        cause = str(error).partition("\n")[0][:120]
        raise InputError(f"The model {folder} is damaged ({cause}). Copy it again, whole.") from None
    raise InputError(
        f"{folder} is a model of format {stored['format']}, and this latentjax reads up to {FORMAT}. Upgrade latentjax."
    )


def _digest(content: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
