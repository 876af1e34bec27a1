"""Parse requests and build responses in the API format of each model vendor.

Read `conversation.py` first: it defines the vendor-neutral records that every format converts to and from.

The replies of each format, whole and streamed, were read once with the vendors' Python SDKs. No test repeats that.
"""

from collections.abc import Iterable

from heeded.agents.launch import ApiFormatName
from heeded.sandbox.api_formats import anthropic, gemini
from heeded.sandbox.api_formats.conversation import ApiFormat
from heeded.sandbox.api_formats.openai import CHAT_FORMAT, RESPONSES_FORMAT

API_FORMATS: dict[ApiFormatName, ApiFormat] = {
    each.name: each for each in (anthropic.ANTHROPIC_FORMAT, RESPONSES_FORMAT, CHAT_FORMAT, gemini.GEMINI_FORMAT)
}


def find_api_format(path: str, names: Iterable[ApiFormatName] = API_FORMATS) -> ApiFormat | None:
    """Return the API format, among those named, that a POST to `path` uses."""
    formats = (API_FORMATS[name] for name in names)
    return next((each for each in formats if each.is_generate_path(path) or each.is_count_path(path)), None)
