"""Sensor channels, their units, and gravity."""
