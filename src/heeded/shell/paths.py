"""Normalises paths that another machine recorded, without looking at this machine's disk."""

import re
from urllib.parse import unquote

_DRIVE = re.compile(r"[A-Za-z]:(?:/|\Z)")
_UNC = re.compile(r"//+([^/]+)/+([^/]+)")
_HOME_PREFIX = re.compile(r"(?:~|\$HOME|\$\{HOME\})(?=/|\Z)")
_UNKNOWN_ROOT = re.compile(r"(?:~[\w.-]*|\$[\w{(][^/]*|%\w+%[^/]*)(?=/|\Z)")
_USUAL_HOME = re.compile(
    r"(?:(?:[A-Z]:|/mnt/[a-z]|/[a-z])?/Users/[^/]+|(?:/var|/usr)?/home/[^/]+|(?:/var)?/root)(?=/|\Z)"
)


def resolve_path(path: str, cwd: str | None, home: str | None) -> str:
    """Return `path` with forward slashes and without `.` or `..`, made absolute where `cwd` and `home` allow it.

    A path that starts with an unknown variable or home is never joined to `cwd`.
    """
    if _is_normalized(path):
        return path
    root, rest = _split_root(path)
    if root == "~" and home:
        root, rest = _append_to_base(home, rest)
    elif not root and cwd:
        root, rest = _append_to_base(resolve_path(cwd, None, home), rest)
    return _join_normalized(root, rest)


def guess_home(path: str | None) -> str | None:
    """Guess a user's home from a path that was recorded in their session."""
    if not path:
        return None
    normal = resolve_path(path, None, None)
    usual = _USUAL_HOME.match(normal)
    if usual:
        return usual.group()
    parent, dot_folder, _ = normal.partition("/.")
    if dot_folder and (parent.startswith("/") or _DRIVE.match(parent)):
        return parent
    return None


def _is_normalized(path: str) -> bool:
    """Return whether a path is already absolute and normalised, as most recorded paths are."""
    is_odd = "//" in path or "\\" in path or "/./" in path or "/../" in path or path.endswith(("/", "/.", "/.."))
    return path.startswith("/") and not is_odd


def _append_to_base(base: str, rest: str) -> tuple[str, str]:
    root, middle = _split_root(base)
    return root, f"{middle}/{rest}"


def _split_root(path: str) -> tuple[str, str]:
    """Split off the part that `..` cannot climb out of; it is empty for a relative path."""
    if path[:7].lower() == "file://":
        path = _parse_file_url(path[7:])
    path = path.replace("\\", "/")
    if path.startswith("//"):
        return _split_network_root(path)
    if path.startswith("/"):
        return "/", path
    if _DRIVE.match(path):
        return path[0].upper() + ":/", path[2:]
    known = _HOME_PREFIX.match(path)
    if known:
        return "~", path[known.end() :]
    unknown = _UNKNOWN_ROOT.match(path)
    if unknown:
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
            path = "/" + path[share.end() :]
            share = _UNC.match(path) or share
    return f"//{share[1]}/{share[2]}", path[share.end() :]


def _parse_file_url(address: str) -> str:
    address = unquote(address.removeprefix("localhost") if address.startswith("localhost/") else address)
    if _DRIVE.match(address.removeprefix("/")):
        return address.removeprefix("/")
    return address if address.startswith("/") else "//" + address


def _join_normalized(root: str, rest: str) -> str:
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
