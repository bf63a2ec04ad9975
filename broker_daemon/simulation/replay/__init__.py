"""Replay of recorded workloads through the core of a site."""
