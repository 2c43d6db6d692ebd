"""What makes a result false: leaks, duplicates, overlap with training, and shifted inputs."""
