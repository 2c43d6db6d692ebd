"""Every option, in groups by topic. Nothing heavy is imported here, so that `--help` is quick."""
