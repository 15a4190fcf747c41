"""The training recipe of GestureNet's bundled weights. See README.md in this directory."""
