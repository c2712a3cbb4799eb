"""`inspect`: a source's summary, its suspect episodes and the report page."""
