"""Every request is valid for its provider, whatever the history, the strategy and the reminders.

A conversation is played out against a mock server, which answers 400 to what its provider refuses.
Each history is made of the answers that the decorator returned, so the caller's own next turn is
put to the test as well.
"""

from typing import NamedTuple
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from feedback_middleware import RetryableFailure, with_feedback
from feedback_middleware._strategies.learning import StrategyStats
from feedback_middleware.adapters import auto, text_of, tool_calls_of
from feedback_middleware.adapters._streams import assemble
from feedback_middleware.validators import check
from tests.adapters import wire
from tests.adapters.callers import CALLERS
from tests.adapters.provider import Provider
from tests.adapters.wire import Say

RULE, FEEDBACK = "Keep to the rule.", "That broke the rule"
LOOK, WRONG, HALF = ("look", {"city": "Oslo"}), ("look", {"town": 1}), ("look", {"to": "\ud83d"})
STRATEGIES = [auto.append(), auto.keep_last(), auto.restate()]


class Turn(NamedTuple):
    passing: Say
    rejected: list = ()
    is_reminded: bool = False
    is_streamed: bool = False
    ends_in_system_turn: bool = False


def answers(texts, calls, **flags):
    flags |= {"thinks": st.booleans(), "by_program": st.booleans()}
    said = {"text": st.sampled_from(texts), "calls": st.sampled_from(calls), **flags}
    return st.fixed_dictionaries(said).map(lambda fields: Say(**fields))


TURNS = st.builds(
    Turn,
    answers(["good"], [(), (LOOK,), (LOOK, LOOK)]),
    st.lists(
        answers(["bad", "", "bad \ud83d"], [(), (WRONG,), (LOOK, HALF)], is_cut_off=st.booleans()),
        max_size=2,
    ),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
THINKS, CALLS = Say("good", thinks=True), Say("good", (LOOK,), thinks=True)
PROGRAM = CALLS._replace(by_program=True)


def is_good(response):
    if text_of(response) != "good":
        raise RetryableFailure(f"{FEEDBACK}: {text_of(response)}")
    return True


def ask(provider, turn, history, strategy):
    client = provider.client
    method = client.stream_method if turn.is_streamed else client.method
    rule = check(is_good, RULE)
    guarded = with_feedback(validators=[rule], apply_feedback=strategy, remind=True)(method)
    arguments = {**provider.arguments, provider.request_arg: history}
    due = mock.patch.object(
        StrategyStats, "choose_reminders", lambda _, checks: [*checks] if turn.is_reminded else []
    )
    with due:
        if not turn.is_streamed:
            return guarded(**arguments)
        stream = guarded(**arguments, **client.stream_arguments)
        return assemble(list(stream["stream"] if provider.name == "bedrock" else stream))


@pytest.mark.parametrize("name", CALLERS)
@settings(max_examples=4)
@given(st.lists(TURNS, min_size=1, max_size=3), st.sampled_from(STRATEGIES))
@example(
    [Turn(CALLS), Turn(CALLS, [Say("bad")], True), Turn(THINKS, (), True, True)], auto.restate()
)
@example([Turn(PROGRAM), Turn(THINKS, [Say(calls=(WRONG,))], True, False, True)], auto.restate())
@example([Turn(CALLS, [PROGRAM._replace(text="bad")] * 2)], auto.keep_last())
def test_every_request_is_valid_and_so_is_the_callers_next_turn(name, turns, strategy):
    provider, caller = Provider(name).serve(), CALLERS[name]
    if name == "openai_chat":
        provider.server.__class__ = wire.OpenAI
    if name == "langchain_anthropic":  # or it does not expect blocks in a stream
        provider.arguments["thinking"] = {"type": "adaptive"}
    server, history = provider.server, [caller.user("task")]
    for turn in turns:
        if turn.ends_in_system_turn and caller.takes_system_turns:
            history.append(caller.system("Be brief."))
        server.script = [*turn.rejected, turn.passing]
        if name == "mistral":  # its SDK raises over half an emoji
            server.script = [say._replace(text=say.text.rstrip("\ud83d")) for say in server.script]
        first, before = len(server.bodies), repr(history)
        response = ask(provider, turn, history, strategy)

        assert not server.script and repr(history) == before
        assert (RULE in provider.sent(first)) == turn.is_reminded
        if not any(say.is_cut_off for say in turn.rejected):  # that may get more room instead
            assert (FEEDBACK in provider.sent()) == bool(turn.rejected)
        assert text_of(response) == "good"
        assert [call[:2] for call in tool_calls_of(response)] == [*turn.passing.calls]
        history += caller.answer(response)
        history += caller.results(response) if turn.passing.calls else [caller.user("Go on.")]
    server.script = [Say("Done.")]
    provider.client.method(**{**provider.arguments, provider.request_arg: history})
    assert not server.script
