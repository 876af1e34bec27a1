"""Paths as another machine recorded them, brought to one spelling without looking at this disk."""

import re
from urllib.parse import unquote

_DRIVE = re.compile(r"[A-Za-z]:(?:/|\Z)")
_UNC = re.compile(r"//+([^/]+)/+([^/]+)")
_HOME_PREFIX = re.compile(r"(?:~|\$HOME|\$\{HOME\})(?=/|\Z)")
_UNKNOWN_ROOT = re.compile(r"(?:~[\w.-]*|\$[\w{(][^/]*|%\w+%[^/]*)(?=/|\Z)")
_USUAL_HOME = re.compile(
    r"(?:(?:[A-Z]:|/mnt/[a-z]|/[a-z])?/Users/[^/]+|(?:/var|/usr)?/home/[^/]+|(?:/var)?/root)(?=/|\Z)"
)


def resolve(path: str, cwd: str | None, home: str | None) -> str:
    """Give `path` with forward slashes and no `.` or `..`, absolute where `cwd` and `home` allow it.

    A path that starts with an unknown variable or home is never joined to `cwd`.
    """
    if _is_normal(path):
        return path
    root, rest = _split_root(path)
    if root == "~" and home:
        root, rest = _beneath(home, rest)
    elif not root and cwd:
        root, rest = _beneath(resolve(cwd, None, home), rest)
    return _join(root, rest)


def home_of(path: str | None) -> str | None:
    """Guess the recorded user's home from a path recorded in their session."""
    if not path:
        return None
    normal = resolve(path, None, None)
    if usual := _USUAL_HOME.match(normal):
        return usual.group()
    parent, dot_folder, _ = normal.partition("/.")
    if dot_folder and (parent.startswith("/") or _DRIVE.match(parent)):
        return parent
    return None


def _is_normal(path: str) -> bool:
    """Most recorded paths are absolute and need no work."""
    is_odd = "//" in path or "\\" in path or "/./" in path or "/../" in path or path.endswith(("/", "/.", "/.."))
    return path.startswith("/") and not is_odd


def _beneath(base: str, rest: str) -> tuple[str, str]:
    root, middle = _split_root(base)
    return root, f"{middle}/{rest}"


def _split_root(path: str) -> tuple[str, str]:
    """Split off the part that `..` cannot climb out of; it is empty for a relative path."""
    if path[:7].lower() == "file://":
        path = _from_url(path[7:])
    path = path.replace("\\", "/")
    if path.startswith("//"):
        return _split_network_root(path)
    if path.startswith("/"):
        return "/", path
    if _DRIVE.match(path):
        return path[0].upper() + ":/", path[2:]
    if known := _HOME_PREFIX.match(path):
        return "~", path[known.end() :]
    if unknown := _UNKNOWN_ROOT.match(path):
        return unknown.group(), path[unknown.end() :]
    return "", path


def _split_network_root(path: str) -> tuple[str, str]:
    share = _UNC.match(path)
    if share is None:
        return "/", path
    if share[1] in ("?", "."):  # Windows' long form: //?/C:/x and //?/UNC/host/share
        if _DRIVE.match(share[2]):
            return share[2].upper() + "/", path[share.end() :]
        if share[2] == "UNC":
            share = _UNC.match(path := "/" + path[share.end() :]) or share
    return f"//{share[1]}/{share[2]}", path[share.end() :]


def _from_url(address: str) -> str:
    address = unquote(address.removeprefix("localhost") if address.startswith("localhost/") else address)
    if _DRIVE.match(address.removeprefix("/")):
        return address.removeprefix("/")
    return address if address.startswith("/") else "//" + address


def _join(root: str, rest: str) -> str:
    stops_at_root = root.startswith("/") or root.endswith("/")
    parts: list[str] = []
    for part in rest.split("/"):
        if part == "..":
            if parts and parts[-1] != "..":
                parts.pop()
            elif not stops_at_root:
                parts.append(part)
        elif part and part != ".":
            parts.append(part)
    tail = "/".join(parts)
    if not root:
        # Without its "./", a folder named "~" or "c:" would turn into a root.
        return f"./{tail}" if _split_root(tail)[0] else tail or "."
    return root + tail if root.endswith("/") or not tail else f"{root}/{tail}"
