"""Resolvent beside its peers, on one private server. docs/performance.md has the method."""
