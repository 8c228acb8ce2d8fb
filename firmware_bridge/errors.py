"""The base error of every package. It is defined here because this is the lowest layer."""


class EdgeHarError(Exception):
    """An error in the input or the set-up that the user can fix. Its text is `cause; remedy`."""

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause, self.remedy = cause, remedy
