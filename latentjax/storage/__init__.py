"""Models as folders: a fixed schema for each format, and migrations."""
