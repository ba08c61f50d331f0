"""What guarded streams, redaction and masking need of every provider's chunks."""

import pytest

from feedback_middleware import ConfigurationError
from feedback_middleware.adapters import text_of, tool_calls_of
from feedback_middleware.adapters._streams import (
    assemble,
    deltas_of,
    must_hold,
    rewritten_chunks,
    size_of,
    with_deltas,
)
from tests.adapters.sources import STREAMS, chunks_of, name_of
from tests.adapters.wire import Say

EVERY_STREAM = pytest.mark.parametrize("connect", STREAMS, ids=name_of)
SECRET, AWKWARD = "qqqqqqqqqqzzzzzzzzzz", 'a "b" \\n\n'


def change(text):
    return text.replace(SECRET, AWKWARD)


def by_channel(chunks):
    texts = {}
    for channel, text in (delta for chunk in chunks for delta in deltas_of(chunk)):
        texts[channel] = texts.get(channel, "") + text
    return set(texts.values())


def shows_the_secret(chunks):
    return "qqq" in repr(chunks) or "zzz" in repr(chunks)


@EVERY_STREAM
def test_deltas_add_up_to_the_text_and_the_first_can_be_released(connect):
    chunks = chunks_of(connect, Say("Hello there.", thinks=True))
    assert by_channel(chunks) == {"Hello there."}
    first = next(at for at, chunk in enumerate(chunks) if deltas_of(chunk))
    assert not any(map(must_hold, chunks[: first + 1]))


@EVERY_STREAM
def test_no_part_of_a_tool_call_is_released(connect):
    chunks = chunks_of(connect, Say("Hello.", calls=(("send", {"to": SECRET}),)))
    free = [chunk for chunk in chunks if not must_hold(chunk)]
    assert not shows_the_secret([with_deltas(c, ["x"] * len(deltas_of(c)), {}) for c in free])


@EVERY_STREAM
def test_a_chunk_with_other_deltas_shows_nothing_of_the_old_ones(connect):
    chunks = chunks_of(connect, Say(SECRET))
    before = repr(chunks)
    for chunk in (chunk for chunk in chunks if not must_hold(chunk)):
        deltas = deltas_of(chunk)
        new = with_deltas(chunk, ["x"] * len(deltas), {channel: "xx" for channel, _ in deltas})
        assert type(new) is type(chunk) and not shows_the_secret(new)
        assert deltas_of(new) == [(channel, "x") for channel, _ in deltas]
    assert repr(chunks) == before


@EVERY_STREAM
def test_rewritten_chunks_add_up_to_the_rewritten_answer(connect):
    calls = (("send", {"to": SECRET}), ("send", {"cc": [SECRET]}))
    chunks = chunks_of(connect, Say(f"To {SECRET}.", calls, thinks=True))
    has_calls = bool(tool_calls_of(assemble(chunks)))  # legacy completions have none
    new = rewritten_chunks(chunks, change)
    assert list(map(type, new)) == list(map(type, chunks))
    assert not shows_the_secret(new) and shows_the_secret(chunks)
    assert by_channel(new) == {f"To {AWKWARD}."} == {text_of(assemble(new))}
    arguments = [call.arguments for call in tool_calls_of(assemble(new))]
    assert arguments == [{"to": AWKWARD}, {"cc": [AWKWARD]}] * has_calls


@EVERY_STREAM
def test_a_stream_is_about_as_large_as_its_text(connect):
    assert 1000 <= sum(map(size_of, chunks_of(connect, Say("é" * 500)))) <= 2100


@EVERY_STREAM
def test_chunks_in_which_nothing_changes_stay_as_they_are(connect):
    chunks = chunks_of(connect, Say("Hello.", calls=(("send", {"to": "jo"}),)))
    assert repr(rewritten_chunks(chunks, change)) == repr(chunks)


def test_strings_are_their_own_deltas():
    assert deltas_of("a") == [(None, "a")] and deltas_of(None) == []
    assert not must_hold("a") and with_deltas("a", ["b"], {}) == "b"
    assert rewritten_chunks(["To ", SECRET[:5], SECRET[5:]], change) == ["To ", AWKWARD, ""]


def test_chunks_of_ones_own_are_held_and_rewritten_only_where_that_is_safe():
    assert must_hold({"delta": "a"}) and size_of(iter("a")) == 0
    assert rewritten_chunks([{"delta": SECRET}], change) == [{"delta": AWKWARD}]
    for split in ([{"delta": SECRET[:5]}, {"delta": SECRET[5:]}], [b"qqqqq", SECRET[5:].encode()]):
        with pytest.raises(ConfigurationError, match="split over chunks"):
            rewritten_chunks(split, change)


def test_logprobs_are_dropped_from_every_chunk():
    def chunk(text, finish=None):
        tokens = {"content": [{"token": text}]}
        choice = {"delta": {"content": text}, "logprobs": tokens, "finish_reason": finish}
        return {"object": "chat.completion.chunk", "choices": [choice]}

    chunks = [chunk(SECRET[:10]), chunk(SECRET[10:], "stop")]
    assert not shows_the_secret(
        [rewritten_chunks(chunks, change), with_deltas(chunks[0], [""], {})]
    )
    assert [must_hold(chunk) for chunk in chunks] == [False, True]
