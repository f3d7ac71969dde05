"""What an operator runs: the RQ worker, its pool, the command line and a private server."""
