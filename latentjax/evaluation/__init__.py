"""Cross-validation, metrics, intervals and baselines."""
