"""Call the model endpoint that a user names. Without one, nothing is sent anywhere."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from heeded.util.errors import HeededError

T = TypeVar("T")

DEFAULT_USD = 1.0
_SHORTEST_ANSWER_TOKENS = 256
_LONGEST_ANSWER = 100_000


class ModelReplyError(Exception):
    """The model gave no usable reply."""


class ClaimModelEndpoint(Struct, frozen=True, kw_only=True):
    url: str
    name: str
    dialect: Literal["anthropic", "openai-chat"] = "openai-chat"
    key_env: str | None = None
    seconds: float = 60
    max_usd: float = DEFAULT_USD
    say: Callable[[str], object] | None = None
    """Called with a message about the budget before the model is asked."""

    def ask(self, question: str, shape: type[T], variables: Mapping[str, str]) -> T:
        """Send one prompt, and decode the reply's JSON object as `shape`.

        Text or a code fence around the object is ignored.
        """
        from heeded.study.spec.budget import FALLBACK_CHARGE_NOTE, format_unpriced_note, has_price
        from heeded.study.spec.schema import GraderSpec
        from heeded.study.trial.model_client import NoAnswerError, count_affordable_tokens, open_model

        spec = GraderSpec(upstream=self.url, name=self.name, key_env=self.key_env, dialect=self.dialect)
        budget = f"the budget of ${self.max_usd:,.15g}"
        most_tokens = count_affordable_tokens(self.name, question, self.max_usd)
        if most_tokens < _SHORTEST_ANSWER_TOKENS:
            raise HeededError(f"Asking {self.name} would pass {budget}, so nothing was sent. Raise --max-usd.")
        try:
            with open_model(spec, Path(), variables, "the model", self.seconds, max_tokens=most_tokens) as ask:
                if self.say:
                    note = (
                        ""
                        if has_price(self.name, {})
                        else f" {format_unpriced_note([self.name])} {FALLBACK_CHARGE_NOTE}"
                    )
                    self.say(f"Asking {self.name} once, within {budget} (--max-usd).{note}")
                text = ask(question)[:_LONGEST_ANSWER]
            return msgspec.json.decode(text[text.find("{") : text.rfind("}") + 1], type=shape)
        except NoAnswerError as error:
            raise ModelReplyError(str(error)) from None
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise ModelReplyError("the answer is not in the form that was asked for") from None
