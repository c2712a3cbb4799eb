"""Outputs that a trainer reads as they are. Each comes with a TRAINING.md."""
