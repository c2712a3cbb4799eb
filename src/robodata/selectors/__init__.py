"""Selectors: pure functions from one episode's motion to a keep-plan, a rising array of its frame positions."""
