"""Runs of the production cores on virtual time."""
