"""The production cores of daemon and hosts, on virtual time, under faults that a seed decides."""
