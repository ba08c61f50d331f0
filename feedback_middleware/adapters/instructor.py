"""Instructor, which returns parsed values and can render messages as Jinja templates."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from feedback_middleware._callables.callbacks import name_of
from feedback_middleware._support.objects import field, is_from, plain_data
from feedback_middleware._types.records import Call
from feedback_middleware.adapters._base import Adapter, Answer, Bill, ErrorAdapter, Reply
from feedback_middleware.adapters._layout import COMMON, Layout, names
from feedback_middleware.adapters._quirks import ParsesValues
from feedback_middleware.adapters._read import answer_of
from feedback_middleware.adapters._registry import owner_of

_TEMPLATE_OPENER = re.compile(r"\{(?=[{%#])")


class Instructor(Adapter, ErrorAdapter, ParsesValues):
    is_framework = True
    layout = COMMON | Layout(settings=names("response_model max_retries hooks"))

    def owns(self, response: object) -> bool:
        return owner_of(self.inner(response)) is not None

    def inner(self, response: object) -> Any:
        if type(response) is tuple and len(response) == 2:  # from create_with_completion
            return response[1]
        return getattr(response, "__dict__", {}).get("_raw_response")

    def refuse_unusable(self, response: object) -> None:
        if provider := owner_of(self.inner(response)):
            provider.refuse_unusable(self.inner(response))

    def read(self, response: object) -> Answer:
        # Instructor has added the usage of its own retries to this response's.
        answer = answer_of(self.inner(response))
        value = response[0] if type(response) is tuple else response
        text = json.dumps(value, ensure_ascii=False, default=plain_data)
        # Anyone may return a pair that ends in a response. Only Instructor's calls are the value.
        is_parsed = hasattr(value, "_raw_response")
        calls = tuple(c for c in answer.tool_calls if not is_parsed and c.name != "Response")
        return answer._replace(text=text, tool_calls=calls)

    def is_parsed_value(self, response: object) -> bool:
        return type(response) is not tuple

    def bills(self, response: object, answer: Answer) -> list[Bill]:
        provider = owner_of(self.inner(response))
        return provider.bills(self.inner(response), answer) if provider else []

    def layout_of(self, value: object) -> Layout | None:
        return None  # the value is the application's own data

    def answer_in(self, error: BaseException) -> Any:
        return field(error, "last_completion")

    def streams_drafts(self, function: Any) -> bool:
        # By its chunks alone, this stream cannot be told from that of create_iterable.
        return name_of(function) == "create_partial"

    def escape(self, text: str, response: Reply, call: Call) -> str:
        if not _TEMPLATE_OPENER.search(text):
            return text
        is_direct = is_from(field(call.function, "__self__"), "instructor")
        if is_direct:
            has_context = isinstance(call.arguments.get("context"), Mapping)
            is_rendered = has_context and bool(call.arguments["context"])
            return _TEMPLATE_OPENER.sub('{{ "{" }}', text) if is_rendered else text
        # Inside someone's own function, `context` may be hidden. A space is safe either way.
        if response.adapter is self or isinstance(call.arguments.get("context"), Mapping):
            return _TEMPLATE_OPENER.sub("{ ", text)
        return text


ADAPTER = Instructor()
