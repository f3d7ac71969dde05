"""Real processes and a real Redis under random calls and faults, and a checker of their history."""
