"""Agents: pure functions over explicit state."""
