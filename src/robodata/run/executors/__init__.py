"""What runs a job's tasks."""
