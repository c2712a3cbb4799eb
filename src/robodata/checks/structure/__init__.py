"""`validate`: whether a LeRobot dataset agrees with itself, and loads."""
