"""From a cohort to arrays: backbones, their cache, and the encoding of scores."""
