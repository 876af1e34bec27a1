"""Redaction of secrets in text that is stored, shown or exported.

A secret is recognised by its format or by the label before it, so one that has neither is missed.
"""

import re

REDACTED = "[redacted]"

_LABEL = r"(?:secret|token|passw(?:or)?d|passphrase|api[_-]?key|(?:access|account|private)[_-]?key|credentials?)"
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,30}PRIVATE KEY-----|\Z)", re.DOTALL
)
_KNOWN_TOKEN_FORMATS = re.compile(
    r"(?<![\w-])(?:sk|pk|rk)[-_][\w-]{16,}"
    r"|\b(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|npm_(?!config_|package_)|hf_|whsec_|xapp-|pypi-|AIza|ya29\.)[\w-]{16,}"
    r"|\b(?:xai-|gsk_|pplx-|nvapi-|tvly-|r8_|lin_api_|ntn_|sbp_|sb_secret_|dop_v1_|shp(?:at|ss|ca)_|figd_|dckr_pat_"
    r"|sntry[su]_|hvs\.|dapi|GOCSPX-|ATATT)(?=[\w-]{0,100}\d)[\w=-]{24,}"
    r"|(?<=discord\.com/api/webhooks/)[\w/-]{16,}"
    r"|\battempt_[0-9a-f]{32}\b|\bSG\.[\w-]{16,64}\.[\w-]{16,}|(?<=hooks\.slack\.com/services/)[\w/]{16,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}"
)
_LONG_WORD = re.compile(r"(?<![\w./-])[\w./-]{19}")
_LABELS = ("secret", "token", "pass", "key", "credential", "bearer", "authorization", "_pwd", "_pat")
_AFTER_A_LABEL = re.compile(
    rf"""({_LABEL}(?:[_-]?key)?\\?["']?[ \t]{{0,8}}[=:][ \t]{{0,8}}|--[\w-]{{0,30}}{_LABEL}[ \t]|\bBearer[ \t]"""
    r"(?!(?:auth\w*|tokens?|header|scheme|prefix|credentials?)\b)"
    r"""|\bAuthorization:[ \t]{0,8}(?:Basic|Token)[ \t])"""
    r"""(?:(\\?["'])[^"'\n]{4,500}?(?=\\?["'])|[^\s"'\\,;&]{6,})""",
    re.IGNORECASE,
)
_IN_PROSE = re.compile(
    rf"((?:{_LABEL}|(?:api|access|secret|license) key|\w_(?:key|pass|pwd|pat))"
    r"""[*_`]{0,3}(?: \([^()]{1,40}\))?[ \t]{0,40}(?:[=:|]|is:?[ \t])[ \t*_`"']{0,40})"""
    r"""(?![$<~./])(?=[^\s`"'|]{0,200}\d)(?=[^\s`"'|]{0,200}[a-z])[^\s`"'|*,;]{8,}""",
    re.IGNORECASE,
)
"""Markdown and sentences put more text between a label and its value, so here the value must mix letters and digits."""
_IN_A_URL = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s@]{1,500}(?=@)")
_PASSWORD_PROGRAMS = ("mysql", "mariadb", "sshpass", " login", "redis-cli", "mongo")
_AFTER_A_SHORT_OPTION = re.compile(
    r"(\b(?:(?:mysql|mariadb)[\w-]{0,10}[^\n|;&`]{0,200}? -p|redis-cli[^\n|;&`]{0,200}? -a "
    r"|(?:sshpass|(?:docker|podman|az) login|mongosh)[^\n|;&`]{0,200}? -p ?)[\"']?)[^\s\"'`]+"
)
_IN_A_REQUEST = re.compile(
    r"""(\bcurl\b[^\n]{0,300}?[ \t](?:-u|--user)[ \t=]["']?[^\s:]{1,200}:)[^\s"']+"""
    r"""|(\b[Cc]ookie:[ \t]{0,8})[\w.-]{1,200}=[^"'\n]+"""
)


def redact(text: str) -> str:
    """Replace each secret with `REDACTED`. Line numbers do not change."""
    text = _PRIVATE_KEY.sub(lambda match: REDACTED + "\n" * match[0].count("\n"), text)
    return "\n".join(map(_redact_line, text.split("\n")))


def _redact_line(line: str) -> str:
    """Redact one line. A much cheaper test comes before each pattern, so that most patterns never run."""
    if _LONG_WORD.search(line):
        line = _KNOWN_TOKEN_FORMATS.sub(REDACTED, line)
    if "://" in line:
        line = _IN_A_URL.sub(rf"\1{REDACTED}", line)
    if "curl" in line or "ookie:" in line:
        line = _IN_A_REQUEST.sub(rf"\1\2{REDACTED}", line)
    if " -" in line and any(map(line.__contains__, _PASSWORD_PROGRAMS)):
        line = _AFTER_A_SHORT_OPTION.sub(rf"\1{REDACTED}", line)
    if any(map(line.lower().__contains__, _LABELS)):
        line = _IN_PROSE.sub(rf"\1{REDACTED}", line)
        line = _AFTER_A_LABEL.sub(lambda match: match[1] + (match[2] or "") + REDACTED, line)
    return line
