"""Adapters for agent frameworks. Import the module of yours; each needs the extra of its name."""
