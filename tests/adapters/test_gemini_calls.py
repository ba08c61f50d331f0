"""Gemini's SDK runs functions by itself, and its history does not always show them."""

import json

import pytest

from feedback_middleware import transient, with_feedback
from feedback_middleware.exceptions import ResponseFailed
from feedback_middleware.testing import no_waits
from feedback_middleware.validators import contains, length
from tests.adapters import wire
from tests.adapters.test_hosted_tools import BUSY, chunk

genai, httpx = pytest.importorskip("google.genai"), pytest.importorskip("httpx")

CALL = {"functionCall": {"name": "send_email", "args": {}}, "thoughtSignature": "c2ln"}
STOP = {"candidates": [{"finishReason": "STOP"}]}
USAGE = {"usageMetadata": {"promptTokenCount": 1}}
BLOCKED = {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
BAD, GOOD = [chunk({"text": "bad"})], [chunk({"text": "good"})]
CHAT, MODELS = "send_message_stream", "generate_content_stream"
NO_HISTORY = {"ignore_call_history": True}


class Mailer:
    """After its script, the model calls the function unless it is told that this has run."""

    def __init__(self, *answers):
        self.answers, self.bodies, self.sent = list(answers), [], 0

    def answer(self, request):
        self.bodies.append(body := request.content.decode())
        knows = "receipt 7" in body or "request: send_email" in body
        chunks = self.answers.pop(0) if self.answers else GOOD if knows else [chunk(CALL)]
        if chunks == [BUSY] or "stream" not in request.url.path:
            return httpx.Response(503 if chunks == [BUSY] else 200, json=chunks[0])
        return httpx.Response(200, text="".join(f"data: {json.dumps(c)}\n\n" for c in chunks))

    async def ask(self, method, is_async=False, check=None, **calling):
        def send_email() -> str:
            self.sent += 1
            return "receipt 7"

        transport = httpx.MockTransport(self.answer)
        http = {
            "httpx_client": httpx.Client(transport=transport),
            "httpx_async_client": httpx.AsyncClient(transport=transport),
        }
        client = genai.Client(api_key="k", http_options=http)
        sdk = client.aio if is_async else client
        config = {"tools": [send_email], "automatic_function_calling": calling or None}
        name = "contents" if "content" in method else "message"
        if name == "contents":
            owner, given = sdk.models, {"model": "m", "contents": "Mail Jo.", "config": config}
        else:
            owner, given = sdk.chats.create(model="m", config=config), {"message": "Mail Jo."}
        checks = [check or contains("good")]
        checked = with_feedback(validators=checks, retry_on=transient, request_arg=name)
        with client, no_waits():
            answer = checked(getattr(owner, method))(**given)
            answer = await answer if is_async else answer
            if "stream" not in method:
                return answer.text
            chunks = [each async for each in answer] if is_async else answer
            return "".join(each.text or "" for each in chunks)

    def assert_told_the_truth(self, sent=1):
        assert self.sent == sent and "not executed" not in "".join(self.bodies)
        wire.Gemini().check(json.loads(self.bodies[-1]))


@pytest.mark.parametrize("last", [STOP, USAGE])
@pytest.mark.parametrize("second", [BAD, [], [STOP], [chunk()], [BUSY], [*BAD, BUSY]])
async def test_a_retry_names_a_call_that_the_chat_ran_and_dropped(last, second):
    mailer = Mailer([chunk({"text": "Very good. "}, CALL, ending=None), last], second)
    assert await mailer.ask(CHAT) == ("Very good. bad" if second == BAD else "good")
    mailer = Mailer([chunk(CALL, ending=None), last], second)
    assert await mailer.ask(CHAT) == "good"
    mailer.assert_told_the_truth()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("method", [CHAT, MODELS])
@pytest.mark.parametrize(
    "second",
    [
        [STOP],
        [USAGE],
        [chunk()],
        [chunk({"text": ""})],
        [chunk({"text": "\n"})],
        [chunk({"text": "Hmm.", "thought": True})],
        [chunk(ending="MALFORMED_FUNCTION_CALL")],
        [chunk(ending="SAFETY")],
    ],
)
async def test_what_was_said_before_a_call_is_no_answer_by_itself(method, second, is_async):
    mailer = Mailer([chunk({"text": "Very good. "}, CALL)], second)
    assert await mailer.ask(method, is_async) == "good"
    mailer.assert_told_the_truth()


@pytest.mark.parametrize("method", [CHAT, MODELS])
@pytest.mark.parametrize("said", ["Far too long. ", "So. "])
async def test_a_blocked_round_does_not_let_the_earlier_ones_pass(method, said):
    mailer = Mailer([chunk({"text": said}, CALL)], [BLOCKED])
    assert await mailer.ask(method, check=length(max=5)) == "good"
    mailer.assert_told_the_truth()


@pytest.mark.parametrize("method", [CHAT, MODELS])
async def test_an_answer_may_end_twice(method):
    assert await Mailer([chunk({"text": "So. "}, CALL)], [*GOOD, STOP]).ask(method) == "So. good"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("method", "later"),
    [
        ("send_message", [[BUSY]]),
        (CHAT, [[BUSY]]),
        (CHAT, [[BUSY], [BUSY]]),
        (CHAT, [[chunk({"text": "Se"}, ending=None), BUSY]]),
    ],
)
async def test_after_an_error_a_chat_is_sent_the_results_that_it_lacks(method, later, is_async):
    mailer = Mailer([chunk(CALL)], *later)
    assert await mailer.ask(method, is_async) == "good" and "receipt 7" in mailer.bodies[-1]
    mailer.assert_told_the_truth()


@pytest.mark.parametrize(
    ("first", "is_async"),
    [([chunk(CALL, ending=None)], False), ([chunk(CALL, ending=None), STOP], True)],
)
@pytest.mark.parametrize("later", [[BAD], [[chunk(CALL)], [BUSY]]])
async def test_a_chat_that_has_a_result_without_its_call_is_not_asked_again(first, later, is_async):
    mailer = Mailer(first, *later)
    with pytest.raises(ResponseFailed, match="Start a new chat"):
        await mailer.ask(CHAT, is_async)
    assert len(mailer.bodies) == 1 + len(later)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("second", [[*BAD, USAGE], []])
async def test_a_chat_that_forgot_both_a_call_and_its_result_is_told_of_it(second, is_async):
    mailer = Mailer([chunk(CALL), USAGE], second)
    assert await mailer.ask(CHAT, is_async) == "good"
    mailer.assert_told_the_truth()


@pytest.mark.parametrize(
    ("method", "said", "second", "calling"),
    [
        (MODELS, "good", [], {}),
        (MODELS, "bad", [], {}),
        (MODELS, "bad", BAD, NO_HISTORY),
        (MODELS, "good", [STOP], NO_HISTORY),
        ("generate_content", "bad", BAD, NO_HISTORY),
    ],
)
async def test_an_answer_that_does_not_show_whether_a_call_ran_fails(method, said, second, calling):
    mailer = Mailer([chunk({"text": said}, CALL)], second)
    with pytest.raises(ResponseFailed, match="may have run send_email"):
        await mailer.ask(method, **calling)
    assert len(mailer.bodies) == 2


@pytest.mark.parametrize("method", ["generate_content", MODELS])
async def test_a_good_answer_needs_no_history(method):
    assert await Mailer([chunk(CALL)], GOOD).ask(method, **NO_HISTORY) == "good"


@pytest.mark.parametrize("method", [CHAT, MODELS])
@pytest.mark.parametrize("calling", [{"disable": True}, {"maximum_remote_calls": 1}])
async def test_a_call_that_the_sdk_left_alone_is_said_not_to_have_run(method, calling):
    mailer = Mailer([chunk(CALL)], GOOD)
    assert await mailer.ask(method, **calling) == "good"
    assert mailer.sent == 0 and "not executed" in mailer.bodies[1]
    wire.Gemini().check(json.loads(mailer.bodies[1]))
