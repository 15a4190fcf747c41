"""A static site that runs an exported recognizer step in a browser."""

from keras_gesture.exporting.web.site import check_site_directory, write_site

__all__ = ["check_site_directory", "write_site"]
