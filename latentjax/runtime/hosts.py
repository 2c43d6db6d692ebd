"""Several hosts in one run. They all run the same program, so each makes these calls in the same order."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from latentjax.config.running import Running

# After a good run the hosts exit together. A host that fails waits this long for the others, then JAX stops them.
SHUTDOWN_SECONDS = 15


def join(running: Running) -> None:
    """Connects to the other hosts, if any were asked for. JAX is never left to look for a cluster."""
    if running.hosts == 1 or jax.distributed.is_initialized():
        return
    jax.distributed.initialize(
        running.coordinator,
        running.hosts,
        running.host,
        cluster_detection_method="deactivate",
        coordinator_bind_address=running.coordinator,
        shutdown_timeout_seconds=SHUTDOWN_SECONDS,
    )
    # The first exchange opens the connections, and on CPUs does not wait long for a late host.
    meet()


def is_first() -> bool:
    return jax.process_index() == 0


def meet() -> None:
    from_host(0, None)


def from_host(host: int, tree: Any) -> Any:
    """The `tree` that `host` gives, on every host. It holds dictionaries, lists, arrays or plain values."""
    if jax.process_count() == 1:
        return tree
    sending = jax.process_index() == host
    packed = serialization.msgpack_serialize(tree) if sending else b""
    # JAX cuts 64-bit numbers down to 32 bits, so everything is sent as 32-bit words.
    length = multihost_utils.broadcast_one_to_all(np.array([len(packed)], np.int64).view(np.uint32), sending)
    size = int(length.view(np.int64)[0])
    words = np.frombuffer(packed.ljust(size + -size % 4096, b"\0"), np.uint32)
    received = multihost_utils.broadcast_one_to_all(words, sending)
    return serialization.msgpack_restore(received.tobytes()[:size])


def gathered(own: list[Any]) -> list[Any]:
    """Every host's items in turn, given this host's. They are trees as for `from_host`."""
    return [one for host in range(jax.process_count()) for one in from_host(host, own)]


def own_share(costs: Sequence[int]) -> slice:
    """This host's run of items, when they are cut into runs of about equal cost."""
    middles = np.cumsum(costs) - np.divide(costs, 2)
    bounds = np.searchsorted(middles, np.linspace(0, sum(costs), jax.process_count() + 1))
    return slice(*bounds[jax.process_index() :][:2].tolist())
