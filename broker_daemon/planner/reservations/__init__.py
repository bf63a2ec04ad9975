"""Advance reservations: finding their windows, keeping them, and running jobs inside them."""
