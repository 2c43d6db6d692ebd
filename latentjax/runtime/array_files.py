"""Trees of NumPy arrays as Orbax checkpoints, written and read by one host alone."""

import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as orbax


def save_tree(folder: Path, tree: Any) -> None:
    """Writes dictionaries and lists of arrays, none of them empty, to the new `folder`."""
    # Orbax warns that there is no OCDBT to merge, and its threads each log an error that it then raises as well.
    logging.getLogger("absl").addFilter(_is_news)
    try:
        _checkpointer().save(folder.absolute(), tree)
    finally:
        logging.getLogger("absl").removeFilter(_is_news)


def load_tree(folder: Path) -> Any:
    return jax.tree.map(np.asarray, _checkpointer().restore(folder.absolute()))


def _checkpointer() -> orbax.Checkpointer:
    """The `v1` functions would not do: they wait for every host, whatever their options say."""
    host = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    # With OCDBT, Orbax finds its own files by a pattern, and finds none under a folder such as `study [2026]`.
    handler = orbax.PyTreeCheckpointHandler(use_ocdbt=False, multiprocessing_options=alone)
    return orbax.Checkpointer(handler, multiprocessing_options=alone)


def _is_news(record: logging.LogRecord) -> bool:
    return not record.exc_info and "Skipping merge of OCDBT" not in record.getMessage()
