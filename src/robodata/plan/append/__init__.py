"""The planning stages of `--into`, which adds to a LeRobot dataset the episodes that it does not have yet."""
