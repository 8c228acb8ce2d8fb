import numpy as np
import pytest


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    # Importing first keeps the Hugging Face cache: its client reads the variable on import.
    import huggingface_hub.constants  # noqa: F401

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def people(tmp_path):
    """Return a directory of .npz windows for five people: sinusoids of two frequencies."""
    rng, directory = np.random.default_rng(0), tmp_path / "people"
    directory.mkdir()
    y = np.arange(32) % 2
    for person in range(5):
        phase = np.arange(128) * (0.3 + y[:, None]) + rng.uniform(0, 6, (32, 1))
        x = 4 * np.sin(phase)[..., None] + rng.normal((0, 9.8, 0), 0.3, (32, 128, 3))
        np.savez(directory / f"p{person}.npz", x=x.astype("f4"), y=y, classes=["slow", "fast"])
    return directory
