"""How a run is carried out. None of this changes its result, so a model does not store it."""

from dataclasses import dataclass

from latentjax.config.options import Options, option
from latentjax.errors import InputError


@dataclass(frozen=True)
class Running(Options):
    """Options for checkpoints and for several hosts."""

    resume: bool = option(False, "Go on from the checkpoints in OUT.checkpoints, if there are any.")
    checkpoint_seconds: float = option(60.0, "Seconds of training between checkpoints.", 0, float("inf"))
    keep_checkpoints: bool = option(False, "Keep every checkpoint, even after the run has ended well.")
    hosts: int = option(1, "Number of processes that share the run. Each is started with the same flags.", 1, 10_000)
    host: int | None = option(None, "With --hosts: the number of this process, from 0. Host 0 writes.")
    coordinator: str | None = option(None, "With --hosts: the address of host 0 and a free port, as IP:PORT.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.host is None and self.coordinator is None and self.hosts == 1:
            return
        if self.hosts == 1:
            raise InputError("--host and --coordinator are for several processes. Give their number with --hosts.")
        if self.host is None or not 0 <= self.host < self.hosts:
            raise InputError(
                f"With --hosts={self.hosts}, each process needs its own --host, from 0 to {self.hosts - 1}."
            )
        address, _, port = (self.coordinator or "").rpartition(":")
        if not (address and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError("--coordinator must give the address of host 0 and a free port, as IP:PORT.")
