"""Typed messages and topic names: the source of the wire contract in `topics/`."""
