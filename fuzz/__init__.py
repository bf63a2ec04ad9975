"""Coverage-guided fuzzers for the parsers and for the core's handlers. See docs/architecture.md."""
