"""A job broker for labs."""

__version__ = "0.2.0"
