"""The dashboard: a client of the site that serves one user's browser."""
