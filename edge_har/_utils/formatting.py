"""Formatting numbers and untrusted text for display."""


def sanitize_text(text: str) -> str:
    """Return `text` with line breaks and terminal control characters replaced by spaces."""
    return "".join(char if char.isprintable() else " " for char in text)


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
