"""Benchmarks of keras_gesture against other libraries: `python -m benchmarks --help`."""
