"""Lending capacity to peer sites, and borrowing theirs. The rules are in `protocol.peers`."""
