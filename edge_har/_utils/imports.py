"""Reporting a dependency that is installed but fails to import."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from edge_har.errors import DependencyError, EdgeHarError


@contextmanager
def explain_import_failure() -> Iterator[None]:
    """Convert an exception from an import into a DependencyError that names the package.

    In a module's `__getattr__`, Python would replace an AttributeError with "cannot import name".
    """
    try:
        yield
    except (ModuleNotFoundError, EdgeHarError):
        raise
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
        own = ("edge_har", "importlib", "_frozen_importlib", "contextlib")
        package = next((name for name in packages if not name.startswith(own)), "edge_har")
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        numpy_version = getattr(sys.modules.get("numpy"), "__version__", None)
        context = f" with numpy {numpy_version}" if numpy_version else ""
        raise DependencyError(
            f"{package} fails to import{context} ({reason}); to install compatible versions, run "
            'in the edge-har directory: pip install ".[convert]" (or "." without the converter)'
        ) from error
