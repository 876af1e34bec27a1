"""The model endpoint that a user names. Without one, nothing is sent anywhere."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

T = TypeVar("T")

_LONGEST_ANSWER = 100_000


class ModelFailed(Exception):
    """The model gave nothing usable."""


class Model(Struct, frozen=True, kw_only=True):
    url: str
    name: str
    dialect: Literal["anthropic", "openai-chat"] = "openai-chat"
    key_env: str | None = None
    seconds: float = 60

    def ask(self, question: str, shape: type[T], variables: Mapping[str, str]) -> T:
        """The answer is one JSON object, with or without words or a code fence around it."""
        from heeded.study.model_client import NoAnswer, open_model
        from heeded.study.plan.spec import GraderSpec

        spec = GraderSpec(upstream=self.url, name=self.name, key_env=self.key_env, dialect=self.dialect)
        try:
            with open_model(spec, Path(), variables, "the model", self.seconds) as ask:
                text = ask(question)[:_LONGEST_ANSWER]
            return msgspec.json.decode(text[text.find("{") : text.rfind("}") + 1], type=shape)
        except NoAnswer as error:
            raise ModelFailed(str(error)) from None
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise ModelFailed("the answer is not in the form that was asked for") from None
