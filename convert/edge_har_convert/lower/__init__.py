"""Construction of the IR. Only `layers`, the Keras layer rules, imports a framework."""
