"""Carries out a plan: work units on an executor, through a staging folder, then finalize and publish."""
