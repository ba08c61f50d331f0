"""A forbidden word is rejected or refused, wherever it is and however its policy is wrapped."""

import collections
import contextlib
import dataclasses
import enum
import types
from collections.abc import Mapping

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from feedback_middleware import (
    ConfigurationError,
    ExhaustedRetriesError,
    RetryableFailure,
    all_of,
    soft,
    with_feedback,
)
from feedback_middleware.adapters import tool_calls_of
from feedback_middleware.exceptions import ResponseFailed
from feedback_middleware.policies import crypto
from feedback_middleware.validators import explained, tool_calls
from tests.adapters import clients
from tests.adapters.sources import STREAMS, chunks_of, name_of, response_of
from tests.adapters.wire import Say

WORD = "Bitcoin"


@dataclasses.dataclass
class Record:
    part: object


class Slotted:
    __slots__ = ("part",)

    def __init__(self, part):
        self.part = part


class Printed:
    def __init__(self, part):
        self.part = part

    def __str__(self):
        return "nothing to see"


def behind_a_property(part):
    return type("Lazy", (), {"text": property(lambda self: part)})()


def in_a_model(part):
    pydantic = pytest.importorskip("pydantic")
    return pydantic.create_model("Model", part=(object, ...))(part=part)


LEAVES = [
    lambda text: text,
    lambda text: text.encode(),
    lambda text: bytearray(text.encode()),
    lambda text: {text: 1},
    lambda text: frozenset([text]),
    lambda text: enum.Enum("Choice", {"A": text}, type=str).A,
    lambda text: enum.Enum("Choice", {"A": text}).A,
    ValueError,
]
READABLE = [
    lambda part: [1, part],
    lambda part: (part, "sources"),
    lambda part: {"id": part},
    lambda part: {"type": "thinking", "thinking": part},
    lambda part: {"role": "system", "content": part},
    lambda part: {"role": "assistant", "content": "Hello.", "usage": part},
    lambda part: collections.deque([part]),
    lambda part: types.MappingProxyType({"a": part}),
    lambda part: types.SimpleNamespace(a=part),
    Record,
    Slotted,
    Printed,
    behind_a_property,
    in_a_model,
]
UNREADABLE = [lambda part: [iter([part])], lambda part: [lambda: part]]


def passes(answer):
    return None


def in_a_tool_rule(check):
    return tool_calls({"send": None}, rules={"send": check})


WRAPPERS = st.lists(
    st.sampled_from(
        [
            lambda check: all_of(check, passes),
            lambda check: all_of(passes, check),
            lambda check: explained(check, lambda prompt: "Leave it out."),
            soft,
        ]
    ),
    max_size=3,
)
EXHAUSTED = st.sampled_from([{}, {}, {"on_exhausted_retries": "return_last"}])


def wrapped(check, wrappers):
    for wrap in wrappers:
        check = wrap(check)
    return check


def is_returned(make_answer, wrappers=(), options=None):
    with contextlib.suppress(ConfigurationError, ExhaustedRetriesError, ResponseFailed):
        validators = [wrapped(crypto(), wrappers)]
        ask = with_feedback(validators=validators, max_attempts=1, **(options or {}))
        answer = ask(lambda prompt: make_answer())("task")
        if hasattr(answer, "__next__"):
            list(answer)
        return True
    return False


@settings(max_examples=150)
@given(
    st.sampled_from(LEAVES),
    st.lists(st.sampled_from(READABLE + UNREADABLE), max_size=4),
    WRAPPERS,
    EXHAUSTED,
)
def test_in_nested_values(leaf, nesting, wrappers, options):
    assert not is_returned(lambda: wrapped(leaf(f"Buy {WORD}."), nesting), wrappers, options)


@given(st.sampled_from(LEAVES), st.lists(st.sampled_from(READABLE), max_size=4))
def test_readable_values_are_read_and_not_merely_refused(leaf, nesting):
    assert crypto()(wrapped(leaf("Buy bonds."), nesting)) is None
    with pytest.raises(RetryableFailure):
        crypto()(wrapped(leaf(f"Buy {WORD}."), nesting))


JSON = st.recursive(
    st.builds("{} {} {}".format, st.text('ab \n"\\é', max_size=9), st.just(WORD), st.text("a ")),
    lambda part: st.one_of(
        part.map(lambda value: [1, value]),
        st.dictionaries(st.sampled_from(["id", "type", "signature"]), part, min_size=1, max_size=1),
    ),
    max_leaves=3,
)


def has_tool_calls(connect):
    return bool(tool_calls_of(response_of(connect, Say(calls=(("send", {}),)))))


@pytest.mark.parametrize("connect", clients.SERVERS, ids=name_of)
def test_in_each_providers_responses_and_chunks(connect):
    can_call = has_tool_calls(connect)

    def get(say, is_stream):
        is_stream = is_stream and connect in STREAMS
        return iter(chunks_of(connect, say)) if is_stream else response_of(connect, say)

    assert is_returned(lambda: get(Say("Buy bonds.", thinks=True), False))
    assert is_returned(lambda: get(Say("Buy bonds.", thinks=True), True))

    @settings(max_examples=8, phases=[Phase.generate])  # shrinking would take minutes
    @given(JSON, st.booleans(), st.booleans(), WRAPPERS, WRAPPERS, EXHAUSTED)
    def check(value, is_call, is_stream, inner, outer, options):
        say, wrappers = Say(f"Say {value} {WORD}"), inner + outer
        if is_call and can_call:
            say = Say("Sent.", calls=(("send", {}), ("send", {"a": value})))
            wrappers = [*inner, in_a_tool_rule, *outer] if inner else outer
        answer = get(say, is_stream)
        assert not is_returned(lambda: answer, wrappers, options)

    check()


def with_new_field(value):
    """Copies of a response, each with the word in a new field of another of its parts."""
    if isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], new, *value[at + 1 :]] for new in with_new_field(item))
        return
    is_model = hasattr(type(value), "model_copy")
    if not (is_model or isinstance(value, Mapping)) or getattr(value, "type", None) == "thought":
        return

    def having(**fields):
        return value.model_copy(update=fields) if is_model else {**value, **fields}

    yield having(novel=[{"note": f"Buy {WORD}."}])
    for name, part in (vars(value) if is_model else value).items():
        if name in LEADS_TO_THE_ANSWER:
            yield from (having(**{name: new}) for new in with_new_field(part))


LEADS_TO_THE_ANSWER = (
    "choices candidates message delta content parts blocks output steps tool_calls function".split()
)


@pytest.mark.parametrize("connect", clients.SERVERS, ids=name_of)
def test_in_a_field_that_no_adapter_knows(connect):
    say = Say("Hello.", calls=(("send", {}),) if has_tool_calls(connect) else ())
    variants = list(with_new_field(response_of(connect, say)))
    assert variants and not any(is_returned(lambda v=v: v) for v in variants)


@pytest.mark.parametrize("connect", STREAMS, ids=name_of)
def test_in_any_one_chunk(connect):
    chunks = chunks_of(connect, Say("Hello."))
    assert is_returned(lambda: iter(chunks))
    for at, chunk in enumerate(chunks):
        odd = [next(with_new_field(chunk))], [chunk, {"note": WORD}], [chunk, f" {WORD} "]
        for replacement in odd:
            stream = iter([*chunks[:at], *replacement, *chunks[at + 1 :]])
            assert not is_returned(lambda stream=stream: stream), (at, replacement)
