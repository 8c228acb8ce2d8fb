"""General-purpose code that is not specific to activity recognition."""
