"""Settings files, credential files and the lock on a state folder."""
