"""`robodata.Writer`: episodes from a Python program are encoded into a spool, which a job then makes a dataset of."""
