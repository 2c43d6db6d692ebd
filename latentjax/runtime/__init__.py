"""Devices, hosts, the cache folder, progress, and writing whole or not at all."""
