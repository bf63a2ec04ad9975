"""The services of the head node, around the core of a site."""
