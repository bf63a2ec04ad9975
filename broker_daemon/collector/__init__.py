"""Tables of ads, their index, and what a job consumes on a host. See docs/ads.md and docs/matchmaking.md."""
