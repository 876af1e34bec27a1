"""Text from the system or the user, made fit for SQLite and JSON."""


def storable(value: object) -> str:
    """A file's name or an argument need not be UTF-8. Such bytes become their escapes."""
    text = str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
