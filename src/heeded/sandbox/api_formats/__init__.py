"""Parse requests and build responses in the API format of each model vendor.

Read `conversation.py` first: it defines the vendor-neutral records that every format converts to and from.

The replies of each format, whole and streamed, were read once with the vendors' Python SDKs. No test repeats that.
"""

from heeded.agents.launch import ApiFormatName
from heeded.sandbox.api_formats import anthropic, gemini
from heeded.sandbox.api_formats.conversation import ApiFormat
from heeded.sandbox.api_formats.openai import CHAT_FORMAT, RESPONSES_FORMAT

API_FORMATS: dict[ApiFormatName, ApiFormat] = {
    "anthropic": anthropic.ANTHROPIC_FORMAT,
    "openai-responses": RESPONSES_FORMAT,
    "openai-chat": CHAT_FORMAT,
    "gemini": gemini.GEMINI_FORMAT,
}


def find_api_format(path: str) -> ApiFormat | None:
    """Return the API format that a POST to `path` uses, if any."""
    return next(
        (dialect for dialect in API_FORMATS.values() if dialect.is_generate_path(path) or dialect.is_count_path(path)),
        None,
    )
