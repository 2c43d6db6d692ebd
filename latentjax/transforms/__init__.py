"""Pure array code with no I/O."""
