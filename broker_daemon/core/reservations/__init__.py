"""Reservations as users ask for them and see them."""
