"""Whole-head volumes in the space of the MNI template: registration, the brain alone, and what is measured there."""
