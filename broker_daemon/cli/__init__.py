"""The `broker` command: parse, call, print."""
