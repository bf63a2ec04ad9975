"""The state machines of a site and of a host: events in, effects out, no I/O."""
