"""Training recipes for the papers' experiments: `python -m applications --help`."""
