"""`validate --against`: whether a dataset holds what its sources do. It shares no code with the writers."""
