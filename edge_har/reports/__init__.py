"""One-file HTML reports. They need the `report` extra."""
