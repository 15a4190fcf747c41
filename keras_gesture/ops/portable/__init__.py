"""Implementations in standard framework ops, for any backend, device and exporter."""
