"""Stream state, the runner that drives a source, and `Recognizer`."""
