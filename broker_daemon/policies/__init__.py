"""The rules that a site chooses in its configuration."""
