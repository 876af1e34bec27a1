class HeededError(Exception):
    """Wrong usage or unusable input. The message ends in the next step."""


class Refusal(HeededError):
    """A check or a gate said no."""


class PastLimit(OSError):
    """Callers treat it as any file that cannot be read. `strerror` names the limit."""

    def __init__(self, reason: str, path: object = None) -> None:
        super().__init__(0, reason, path)

    def __str__(self) -> str:
        return f"Cannot use {self.filename or 'the input'}: {self.strerror}"
