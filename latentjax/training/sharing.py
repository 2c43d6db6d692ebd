"""Many networks of one shape, shared out whole among the hosts and their devices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import jax
import numpy as np

from latentjax.models.network import Network
from latentjax.runtime import hosts, machine
from latentjax.training.checkpoints import CarriedTrack, Checkpoint, Track
from latentjax.training.learner import TrainingSet


def shared_out(
    fit: Callable[[TrainingSet, Track], Network], sets: Sequence[TrainingSet], tracks: Sequence[Track]
) -> Iterator[Network]:
    """A network for each of `sets`, on every host. If there are fewer than devices, all devices train each together."""
    if len(sets) < jax.device_count():
        return map(fit, sets, tracks)
    if jax.process_count() == 1:
        return machine.device_by_device("Training", lambda at: fit(sets[at], tracks[at]), range(len(sets)))
    # Hosts exchange checkpoints in one order, so all are read before any network trains.
    saved, own = [track.restore() for track in tracks], range(len(sets))[hosts.own_share([1] * len(sets))]
    carried = {at: CarriedTrack(saved[at]) for at in own if not hosts.is_first()}
    networks = list(machine.device_by_device("Training", lambda at: fit(sets[at], carried.get(at, tracks[at])), own))
    sent = [
        [one.params, one.constants, np.array(carried[at].losses if carried else [], np.float32)]
        for at, one in zip(own, networks, strict=True)
    ]
    found = hosts.gathered(sent)
    for track, before, (params, _, losses) in zip(tracks, saved, found, strict=True):
        if len(losses):
            track.record(losses)
            track.save(len(losses) + (len(before.losses) if before else 0), Checkpoint(params))
    return (replace(networks[0], params=params, constants=constants) for params, constants, _ in found)
