"""Whole-model rewrites: fusing layers into native ops, folding, cloning and input checks."""
