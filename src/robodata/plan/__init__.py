"""Turns a job into a plan: each stage takes sources and gives narrower or changed ones, without decoding anything."""
