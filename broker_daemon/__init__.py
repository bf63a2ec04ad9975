"""A job broker for labs."""

__version__ = "0.1.0"
