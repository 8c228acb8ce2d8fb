"""Errors that the user can fix."""

from firmware_bridge.errors import EdgeHarError as EdgeHarError


class BadValueError(EdgeHarError, ValueError):
    """An invalid argument, array or stored setting."""


class TooShortError(EdgeHarError):
    """A recording that ends before the model's first window is complete."""


class DependencyError(EdgeHarError, ImportError):
    """An installed package that fails to import."""
