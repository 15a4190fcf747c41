"""Readers for the supported dataset layouts."""
