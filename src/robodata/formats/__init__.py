"""What readers and writers share about a format: its paths and its schema."""
