"""The state machine of a compute host. The keeper drives it with real processes, a simulator without."""
