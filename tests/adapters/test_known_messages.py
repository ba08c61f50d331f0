"""A message that was sent before reads exactly as it would the first time."""

import dataclasses
import datetime
import decimal
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedback_middleware import Request, with_feedback
from feedback_middleware._support import remembered
from feedback_middleware.adapters import _known_messages
from feedback_middleware.adapters._known_messages import KnownMessagesWalk
from feedback_middleware.adapters._request_walk import RequestWalk
from feedback_middleware.policies import secrets
from tests.policies.values import TOKENS

JSON = ['{"a": "\\u0062"}', '{"a": "é\\n\\""}', '{"a": "\\u00e9\\ud800"}', '{"a": 12345678}']
TEXTS = st.sampled_from(["", "a", "b a", "é語", "\ud800", "\ud83d\ude00", *JSON])
KEYS = st.sampled_from(
    "content text name thinking reasoning_content arguments tool_calls signature input a".split()
)
KINDS = st.sampled_from(["text", "thinking", "compaction", "tool_result"])
PARTS = st.recursive(
    TEXTS | st.sampled_from([None, True, 12345678, b"a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(KEYS, inner, max_size=3)
        | st.fixed_dictionaries({"type": KINDS, "content": inner, "tool_use_id": st.just("1")})
    ),
    max_leaves=5,
)
MESSAGES = st.builds(
    lambda role, content, more: {"role": role, "content": content, **more},
    st.sampled_from(["user", "assistant", "tool", "system"]),
    PARTS,
    st.dictionaries(KEYS, PARTS, max_size=2),
)


def reading(walk, messages):
    changed = walk.request(Request(messages=messages))
    return changed, walk.named, walk.thinking - {""}, walk.has_summary, walk._size


def assert_read_alike(messages):
    own = RequestWalk("person")
    own.request(Request(messages=messages))
    in_call = {}
    for change in (None, str.upper, None, str):
        expected = reading(RequestWalk("all", change), messages)
        for earlier in ({}, in_call):
            walk = KnownMessagesWalk("all", earlier, change)
            assert reading(walk, messages) == expected
            assert walk.texts_again(Request(messages=messages), "person") == set(own.texts)


@given(st.lists(MESSAGES, max_size=4))
def test_plain_messages(messages):
    assert_read_alike(messages)
    assert_read_alike(messages[::-1])


def test_the_messages_of_frameworks():
    langchain = pytest.importorskip("langchain_core.messages")
    pydantic_ai = pytest.importorskip("pydantic_ai.messages")
    call = {"name": "find", "args": {"city": "Oslo"}, "id": "1"}
    messages = [
        langchain.HumanMessage("Hello"),
        langchain.AIMessage("Hello", tool_calls=[call]),
        pydantic_ai.ModelRequest([pydantic_ai.UserPromptPart("Hello")]),
        pydantic_ai.ModelResponse([pydantic_ai.TextPart("Hello")]),
    ]
    assert_read_alike(messages)
    messages[1].tool_calls[0]["args"]["city"] = messages[3].parts[0].content = "Rome"
    assert_read_alike(messages)


def test_a_real_response_with_thinking_and_escapes_is_noted_and_its_edits_are_seen():
    pydantic_ai = pytest.importorskip("pydantic_ai")
    call = pydantic_ai.ToolCallPart("write", '{"text": "One\\ntwo"}')
    usage = pydantic_ai.RequestUsage(input_tokens=9, cost=decimal.Decimal("0.01"))
    response = pydantic_ai.ModelResponse([pydantic_ai.ThinkingPart("Hm."), call], usage=usage)
    for arguments in (call.args, '{"text": "One\\nsix"}'):
        call.args = arguments
        assert_read_alike([response])
        assert _known_messages._known.get(_known_messages._Writer().write(response))


def test_a_time_is_read_in_its_own_zone():
    noon = datetime.datetime(2026, 1, 1, 12, tzinfo=datetime.timezone.utc)
    for moment in (noon, noon.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=2)))):
        assert_read_alike([{"role": "tool", "content": {"at": moment, "said": str(noon)}}])


def test_a_message_is_never_asked_to_pickle_itself():
    class Secretive(str):
        def __reduce_ex__(self, protocol):
            return str, ("the same every time",)

    for text in ("One", "Two"):
        assert_read_alike(
            [{"role": "user", "content": Secretive(text)}, {"role": "user", "content": "a"}]
        )


def test_masking_works_while_a_test_has_replaced_the_clock(monkeypatch):
    class Frozen(datetime.datetime):
        pass

    ask = with_feedback(input_validators=[secrets(action="mask")])(
        lambda messages: str(messages[0]["content"] == "<SECRET_1>")
    )
    monkeypatch.setattr(datetime, "datetime", Frozen)  # as freezegun does
    assert ask([{"role": "user", "content": TOKENS[0]}]) == "True"


def test_shared_parts_are_not_written_out_without_end():
    documents = pytest.importorskip("langchain_core.documents")
    document = documents.Document(TOKENS[0])
    for _ in range(16):
        document = documents.Document("A chapter", metadata={"a": document, "b": document})
    walk = KnownMessagesWalk("all", {})
    walk.request(Request(messages=[documents.Document("So that all is imported")]))
    tracemalloc.start()
    try:
        walk.request(Request(messages=[document]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert TOKENS[0] in walk.texts and peak < 5_000_000


def test_a_message_that_a_validator_edits_within_the_call_is_masked():
    def edit(messages):
        messages[0]["content"] = TOKENS[0]

    ask = with_feedback(input_validators=[secrets(action="mask"), edit])(
        lambda messages: str(messages[0]["content"] == "<SECRET_1>")
    )
    assert ask([{"role": "user", "content": "Hello"}]) == "True"


def test_an_object_that_two_messages_share_is_noted_for_both():
    document = pytest.importorskip("langchain_core.documents").Document("Some words")
    messages = [{"role": "tool", "content": {key: document}} for key in ("first", "second")]
    reading(KnownMessagesWalk("all", {}), messages)
    assert_read_alike(messages[1:])


@dataclasses.dataclass
class Page:
    text: str


def test_a_message_that_is_edited_between_calls_is_masked_and_none_is_kept():
    sent = []
    ask = with_feedback(input_validators=[secrets(action="mask")])(
        lambda messages: sent.append(repr(messages)) or "ok"
    )
    page = Page("Nothing yet")
    messages = [{"role": "user", "content": "Hello"}, {"role": "tool", "content": {"page": page}}]
    ask(messages)
    messages[0]["content"] = page.text = TOKENS[0]
    ask(messages)
    ask(messages)
    assert [request.count("<SECRET_1>") for request in sent] == [0, 2, 2]
    kept = _known_messages._known._results.values()
    assert {type(at) for offsets in kept for each in offsets for at in each} == {int, bool}


def test_the_function_edits_its_own_copy_of_a_dataclass():
    @dataclasses.dataclass(frozen=True)
    class Turn:
        role: str
        content: list[Page]

    def ask(messages):
        messages[0].content[0].text = "Edited"
        return messages[0].role

    messages = [Turn("user", [Page("Hello")])]
    assert with_feedback(validators=[secrets()])(ask)(messages) == "user"
    assert messages == [Turn("user", [Page("Hello")])]


def test_a_large_result_takes_more_of_the_memory(monkeypatch):
    monkeypatch.setattr(remembered, "_MOST_ENTRIES", 100)
    memory = remembered.Remembered()
    for text in "abc":
        memory.add(text, (0,) * 160)
    assert [memory.get(text) is not None for text in "abc"] == [False, True, True]
