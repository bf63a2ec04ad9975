"""Readers of files that other systems wrote."""
