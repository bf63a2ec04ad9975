"""Grid Engine's scripts."""
