"""The exceptions that heeded reports to the user."""


class HeededError(Exception):
    """Wrong usage or unusable input. The message ends with the next step that the user should take."""


class RefusalError(HeededError):
    """A check or a gate refused to let the command go on."""


class SizeLimitError(OSError):
    """An input exceeds a limit, which `strerror` names.

    It is an `OSError`, so callers treat it like any unreadable file.
    """

    def __init__(self, reason: str, path: object = None) -> None:
        super().__init__(0, reason, path)

    def __str__(self) -> str:
        return f"Cannot use {self.filename or 'the input'}: {self.strerror}"
