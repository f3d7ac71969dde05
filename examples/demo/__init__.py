"""Orchestrator processes that all want the same agent cards. Run it with scripts/demo."""
