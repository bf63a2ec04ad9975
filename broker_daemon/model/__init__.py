"""Jobs, resources, principals, ids and units: the words that every other package shares."""
