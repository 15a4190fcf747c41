"""Compilation and caching of the native ops."""
