"""The limit on an answer's length: where a call gives it, and when a higher one is the only fix.

Providers name the limit differently, and some keep it inside a dict or an object of settings. Only
a limit that is among the function's arguments can be raised.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._support.objects import field, updated_at
from feedback_middleware.adapters._base import Response
from feedback_middleware.adapters._errors import status_of
from feedback_middleware.adapters._read import answer_of

_NAMES = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "maxTokens",
    "num_predict",
)
#: The arguments that may hold it, for Gemini, Bedrock and Ollama.
_SETTINGS = ("config", "generation_config", "inferenceConfig", "options")

_STARTS_JSON = re.compile(r'\{\s*"|\[\s*["{\[]|^\s*\[\s*-?\d', re.MULTILINE)
_PART_OF_A_TOKEN = re.compile(r"[\w.+\\-]{0,12}\s*\Z")
_THINKING = re.compile(r"\s*<(think\w*)>(?:.*?</\1>|.*)", re.DOTALL | re.IGNORECASE)
# Anthropic's SDK refuses a high limit by itself, unless the answer is streamed.
_OF_THE_LIMIT = re.compile("token|num_predict|streaming is required", re.IGNORECASE)


class TokenLimit(NamedTuple):
    #: The argument's name, and the way into it.
    path: tuple[str, ...]
    tokens: int

    def applied(self, call: Invocation) -> Invocation:
        name, *inside = self.path
        value = updated_at(call.arguments[name], tuple(inside), self.tokens)
        return call.with_arguments({name: value})


def token_limit_in(arguments: Mapping[str, Any], request_arg: str | None) -> TokenLimit | None:
    """The request may be a dict of all the SDK's arguments."""
    is_body = isinstance(arguments.get(request_arg or ""), Mapping)
    for root in [(), (request_arg or "",)] if is_body else [()]:
        for holder in (root, *((*root, name) for name in _SETTINGS)):
            for path in ((*holder, name) for name in _NAMES):
                if type(tokens := field(arguments, *path)) is int and tokens > 0:
                    return TokenLimit(path, tokens)
    return None


def needs_more_room(response: Response) -> bool:
    """Whether this cut-off answer is JSON that is well-formed so far, or had no room to begin."""
    answer = answer_of(response)
    if answer.tool_calls:
        arguments = answer.tool_calls[-1].arguments
        return not isinstance(arguments, str) or not arguments or _is_json_so_far(arguments)
    thinking = _THINKING.match(answer.text)
    text = answer.text[thinking.end() if thinking else 0 :]
    return not text.strip() or _is_json_so_far(text)


def _is_json_so_far(text: str) -> bool:
    if (start := _STARTS_JSON.search(text)) is None:
        return False
    source = text[start.start() :].lstrip()
    try:
        json.JSONDecoder(strict=False, parse_int=str).raw_decode(source)
    except json.JSONDecodeError as error:
        is_at_end = _PART_OF_A_TOKEN.match(source, error.pos) is not None
        return is_at_end or error.msg.startswith("Unterminated")
    except RecursionError:
        pass
    return False


def refuses_the_limit(error: BaseException) -> bool:
    is_refusal = status_of(error) in (400, 413, 422) or _is_of_the_sdk(error)
    return is_refusal and _OF_THE_LIMIT.search(str(error)) is not None


def _is_of_the_sdk(error: BaseException) -> bool:
    is_bedrocks = field(error, "response", "ResponseMetadata", "HTTPStatusCode") == 400
    return is_bedrocks or type(error) is ValueError
