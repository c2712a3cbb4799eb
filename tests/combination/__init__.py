"""The combination test: seeded chains of commands, judged by a model of the manual. See docs/development.md."""
