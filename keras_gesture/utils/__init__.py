"""General utilities that depend on no other subpackage."""
