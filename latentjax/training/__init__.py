"""The training loop, sweeps and checkpoints."""
