"""Runs of several sites that lend to each other."""
