"""A compute host: the agent speaks to the broker, the keeper holds the jobs, a shepherd runs each."""
