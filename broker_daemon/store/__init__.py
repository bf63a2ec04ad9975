"""The state of a site, in SQLite."""
