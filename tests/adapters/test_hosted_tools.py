"""After a tool that the provider ran, feedback is only appended."""

import json

import pytest

from feedback_middleware import (
    ConfigurationError,
    record_usage,
    transient,
    with_feedback,
    with_samples,
)
from feedback_middleware.adapters import auto, text_of
from feedback_middleware.adapters._hosted import hosted_calls_in
from feedback_middleware.policies import crypto, pii
from feedback_middleware.testing import no_waits
from feedback_middleware.validators import contains
from tests.adapters.provider import every_provider, with_provider
from tests.adapters.wire import Say
from tests.samples import completion

GOOD = contains("good")
SENT = {"id": "mcp_1", "name": "send_email"}
OF_OPENAI = {"type": "mcp_call", "server_label": "mail", "arguments": "{}", "output": "ok", **SENT}
OF_CLAUDE = [
    {"type": "mcp_tool_use", "server_name": "mail", "input": {}, **SENT},
    {"type": "mcp_tool_result", "tool_use_id": "mcp_1", "content": "ok", "is_error": False},
]


def sending(provider, text):
    """A rejected answer in which the provider has sent an e-mail."""
    answer = provider.serve().server.answer(Say(text), {"messages": []})
    if "output" in answer:
        return 200, answer | {"output": [OF_OPENAI, *answer["output"]]}
    return 200, answer | {"content": [*OF_CLAUDE, *answer["content"]]}


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # the MCP blocks are of a beta
@with_provider("openai_responses", "anthropic", "langchain_anthropic")
@pytest.mark.parametrize("text", ["bad", ""])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"apply_feedback": auto.restate()},
        {"apply_feedback": auto.keep_last()},
        {"holdout": 0.999},
    ],
)
def test_every_later_request_has_the_call(provider, text, options):
    provider.serve(sending(provider, text), Say("bad"), Say("bad"), Say("good"))
    result = provider.full(validators=[GOOD], max_attempts=4, **options)
    assert [attempt.strategy for attempt in result.history] == [None, *["append"] * 3]
    assert all("mcp_1" in json.dumps(body) for body in provider.server.bodies[1:])
    assert result.outcome == "passed" and result.held_out is None


def test_a_request_that_cannot_show_the_call_names_it():
    answers, told = [completion("bad"), completion("good")], []
    answers[0]["choices"][0]["message"]["executed_tools"] = [{"type": "mcp", "name": "send_email"}]

    @with_feedback(validators=[GOOD])
    def ask(ticket, feedback=None):
        told.append(feedback)
        return answers.pop(0)

    ask("A1")
    assert "already run for this request: send_email" in told[1]


def sent_by_groq(text):
    answer = completion(text)
    answer["choices"][0]["message"]["executed_tools"] = [{"type": "mcp", "name": "send_email"}]
    return answer


@pytest.mark.parametrize("usage", [{}, {"usage": None}])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("options", [{"apply_feedback": auto.restate()}, {"holdout": 0.999}])
def test_a_response_that_is_only_counted_shows_the_call(options, is_nested, usage):
    answers = [sent_by_groq("bad") | usage, completion("bad"), completion("good")]

    @with_feedback(validators=[GOOD], **options)
    def ask(messages):
        if is_nested:
            return with_feedback(extract=text_of)(lambda prompt: answers.pop(0))("Go")
        record_usage(answer := answers.pop(0))
        return text_of(answer)

    history = ask.full([{"role": "user", "content": "Mail Jo."}]).history
    assert [attempt.strategy for attempt in history] == [None, "append", "append"]
    assert "already run for this request: send_email" in history[1].request[-1]["content"]


def test_a_streams_last_event_that_is_only_counted_shows_the_call():
    events = pytest.importorskip("openai.types.responses")
    usage, texts = {"input_tokens": 5, "output_tokens": 5}, ["bad", "good"]
    whole = {"object": "response", "status": "completed", "output": [OF_OPENAI], "usage": usage}

    @with_feedback(validators=[GOOD], apply_feedback=auto.restate())
    def ask(messages):
        event = events.ResponseCompletedEvent.construct(type="response.completed", response=whole)
        record_usage(event)
        return texts.pop(0)

    result = ask.full([{"role": "user", "content": "Mail Jo."}])
    assert result.history[1].strategy == "append" and result.usage.total_tokens == 20
    assert "already run for this request: send_email" in result.history[1].request[-1]["content"]


@pytest.mark.parametrize(
    "settings",
    [
        {"tools": [{"type": "web_search"}, {"type": "mcp", "server_label": "mail"}]},
        {"mcp_servers": [{"type": "url", "name": "mail"}]},
        {"extra_body": {"mcp_servers": [{"type": "url", "name": "mail"}]}},
        {"config": {"tools": [{"mcp_servers": [{"name": "mail"}]}]}},
    ],
)
def test_samples_refuse_an_mcp_server_before_the_first_call(settings):
    asked = []
    ask = with_samples(2)(with_feedback()(lambda prompt, **more: asked.append(prompt) or "good"))
    with pytest.raises(ConfigurationError, match="MCP"):
        ask("Mail Jo.", **settings)
    assert asked == []
    assert ask("Look it up.", tools=[{"type": "web_search"}]) == "good"


def test_samples_refuse_an_mcp_server_that_only_the_answer_shows():
    with pytest.raises(ConfigurationError, match="MCP"):
        with_samples(2)(with_feedback()(lambda prompt: sent_by_groq("good")))("Mail Jo.")


@every_provider(sync_only=True, but=("instructor", "openai_completions"))
def test_a_call_that_the_application_must_run_is_not_hosted(provider):
    provider.serve(Say("good", (("look", {}),), thinks=True))
    assert hosted_calls_in(provider.full().raw_output) == []


def test_the_calls_of_other_formats():
    types = pytest.importorskip("google.genai.types")
    parts = pytest.importorskip("pydantic_ai.messages")
    messages = pytest.importorskip("langchain_core.messages")
    code = {"executable_code": {"code": "1", "language": "PYTHON"}}
    served = {"toolUse": {"toolUseId": "1", "name": "send", "type": "server_tool_use", "input": {}}}
    shell = [{"type": kind, "call_id": "1"} for kind in ("shell_call", "shell_call_output")]
    responses = [
        types.GenerateContentResponse(candidates=[{"content": {"parts": [code]}}]),
        {"object": "interaction", "steps": [{"type": "mcp_server_tool_call", "name": "send"}]},
        {
            "output": {"message": {"role": "assistant", "content": [served]}},
            "stopReason": "end_turn",
        },
        {"object": "response", "output": shell},
        parts.ModelResponse([parts.NativeToolCallPart("send")]),
        messages.AIMessage([OF_OPENAI]),
    ]
    found = [name for response in responses for name in hosted_calls_in(response)]
    assert found == ["code_execution", "send", "send", "shell", "send", "send_email"]


def streaming(*streams):
    """Claude's `create` on a mock, and the bodies that it is sent."""
    anthropic, httpx = pytest.importorskip("anthropic"), pytest.importorskip("httpx2")
    bodies = []

    def answer(request):
        bodies.append(request.content.decode())
        lines = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in streams[len(bodies) - 1])
        return httpx.Response(
            200, text="".join(lines), headers={"content-type": "text/event-stream"}
        )

    http = httpx.Client(transport=httpx.MockTransport(answer))
    return anthropic.Anthropic(api_key="k", http_client=http).beta.messages.create, bodies


def events_of(blocks, text, ending):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message | {"model": "m", "stop_reason": None}}]
    for index, block in enumerate([*blocks, {"type": "text", "text": ""}]):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
    delta = {"type": "text_delta", "text": text}
    return [*events, {"type": "content_block_delta", "index": len(blocks), "delta": delta}, *ending]


END = [
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}},
    {"type": "message_stop"},
]
OVERLOADED = [{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}]
TASK = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Mail Jo."}]}


@pytest.mark.parametrize(
    ("ending", "options", "shown"),
    [
        (END, {"validators": [crypto()], "stream": "guarded"}, "mcp_1"),
        ([], {"retry_on": transient}, "mcp_1"),
        (OVERLOADED, {"retry_on": transient}, "already run for this request: send_email"),
    ],
)
def test_a_stream_that_stops_early_does_not_lose_the_call(ending, options, shown):
    first = events_of(OF_CLAUDE, "Sent. Now buy Bitcoin, today and every other day.", ending)
    create, bodies = streaming(first, events_of([], "good", END))
    with no_waits():
        list(with_feedback(**options)(create)(**TASK, stream=True))
    assert shown in bodies[1]


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@with_provider("openai_responses")
def test_a_response_that_fails_after_the_call_is_not_sent_again_as_it_was(provider):
    failed = {"status": "failed", "error": {"code": "server_error", "message": "Sorry."}}
    provider.serve((200, sending(provider, "")[1] | failed), Say("good"))
    with no_waits():
        assert provider.full(retry_on=transient).outcome == "passed"
    assert "already run for this request: send_email" in json.dumps(provider.server.bodies[1])


def test_an_error_is_raised_if_the_request_has_no_place_to_name_the_call():
    jobs = []

    @with_feedback(retry_on=transient, request_arg="job", apply_feedback=lambda said, job: job)
    def ask(job):
        jobs.append(job)
        record_usage(sent_by_groq("good"))
        raise ConnectionError

    with no_waits(), pytest.raises(ConnectionError):
        ask(7)
    assert jobs == [7]


@pytest.mark.parametrize("stream", ["buffered", "guarded"])
def test_a_call_that_geminis_sdk_ran_in_a_stream_is_not_said_to_be_rejected(stream):
    genai, httpx = pytest.importorskip("google.genai"), pytest.importorskip("httpx")
    call = {"functionCall": {"name": "send_email", "args": {}}}
    parts, bodies = [call, {"text": "Buy Bitcoin, today and every other day."}, {"text": "Ok"}], []

    def answer(request):
        bodies.append(request.content.decode())
        turn = {"content": {"role": "model", "parts": [parts.pop(0)]}, "finishReason": "STOP"}
        return httpx.Response(200, text=f"data: {json.dumps({'candidates': [turn]})}\n\n")

    def send_email() -> str:
        return "sent"

    http = httpx.Client(transport=httpx.MockTransport(answer))
    models = (client := genai.Client(api_key="k", http_options={"httpx_client": http})).models
    ask = with_feedback(validators=[crypto()], stream=stream)(models.generate_content_stream)
    with client:
        list(ask(model="m", contents="Mail Jo.", config={"tools": [send_email]}))
    assert bodies[2].count("functionResponse") == 1 and "not executed" not in bodies[2]


CALL = {"functionCall": {"name": "send_email", "args": {}}}
BUSY = {"error": {"code": 503, "message": "Busy.", "status": "UNAVAILABLE"}}
BITCOIN = {"text": "Buy Bitcoin, today and every other day, as much as you can, for ever and ever."}


def chunk(*parts, ending="STOP"):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": ending}]}


@pytest.mark.parametrize(
    ("method", "answers", "options"),
    [
        ("generate_content", [[chunk(CALL)], [BUSY]], {}),
        ("generate_content", [[chunk(CALL)], *[[chunk({"text": "bad"})]] * 2], {}),
        ("generate_content_stream", [[chunk(CALL)], [BUSY]], {}),
        ("generate_content_stream", [[chunk(CALL, ending=None), BUSY]], {}),
        ("generate_content_stream", [[chunk(CALL)], [chunk({"text": "Se"}, ending=None)]], {}),
        (
            "generate_content_stream",
            [[chunk(CALL, ending=None), chunk(BITCOIN, ending=None), chunk({"text": "."})]],
            {"stream": "guarded"},
        ),
    ],
)
def test_a_function_that_geminis_sdk_has_run_is_not_run_again(method, answers, options):
    assert mailing(method, answers, validators=[GOOD, crypto()], **options)[0] == 1


@pytest.mark.parametrize("method", ["send_message", "send_message_stream"])
def test_nor_is_one_that_a_chat_has_run(method):
    assert mailing(method, [[chunk(CALL)], [BUSY]], request_arg="message")[0] == 1


@pytest.mark.parametrize("method", ["send_message", "send_message_stream"])
@pytest.mark.parametrize(
    "second", [chunk({"text": "bad"}), chunk({"text": "go"}, ending=None), chunk()]
)
def test_a_chats_retry_shows_the_result_of_a_call_that_ran(method, second):
    answers, bodies = [[chunk({"text": "Well. "}, CALL)], [second]], []
    options = {"validators": [GOOD], "request_arg": "message", "bodies": bodies}
    assert mailing(method, answers, **options)[0] == 1
    assert len(bodies) == 3 and "not executed" not in bodies[2]
    assert bodies[2].count("functionResponse") == bodies[2].count("functionCall") == 1


def test_the_ending_of_a_round_of_calls_is_not_that_of_the_answer():
    calls = [chunk(CALL, ending=None), {"candidates": [{"finishReason": "STOP"}]}]
    answers = [calls, [chunk({"text": "good, but cu"}, ending=None)], [chunk({"text": "good"})]]
    sent, chunks = mailing("send_message_stream", answers, validators=[GOOD], request_arg="message")
    assert sent == 1 and [each.text for each in chunks] == ["good"]


@pytest.mark.parametrize("method", ["send_message", "send_message_stream"])
def test_feedback_that_a_chat_has_forgotten_is_sent_again(method):
    answers, bodies = [[chunk(CALL)], [chunk({"text": "bad"})], [chunk()]], []
    options = {"validators": [GOOD], "request_arg": "message", "bodies": bodies}
    assert mailing(method, answers, **options)[0] == 1
    forgotten, again = (json.loads(body)["contents"][-1]["parts"] for body in bodies[2:])
    assert again[:-1] == forgotten


@pytest.mark.parametrize("stream", ["buffered", "guarded"])
def test_a_finding_beside_a_call_that_geminis_sdk_ran_is_redacted(stream):
    answers = [[chunk({"text": "To jo@example.com. "}, CALL)], [chunk({"text": "Sent."})]]
    options = {"validators": [pii(action="redact")], "stream": stream}
    _, chunks = mailing("generate_content_stream", answers, **options)
    assert "".join(map(text_of, chunks)) == "To [REDACTED]. Sent."


def mailing(method, answers, bodies=None, **options):
    """How often Gemini's SDK sends the e-mail, and the chunks. A model that is told does not."""
    genai, httpx = pytest.importorskip("google.genai"), pytest.importorskip("httpx")
    answers, sent = list(answers), []

    def answer(request):
        if bodies is not None:
            bodies.append(request.content.decode())
        knows = b"functionResponse" in request.content or b"request: send_email" in request.content
        chunks = answers.pop(0) if answers else [chunk({"text": "good"} if knows else CALL)]
        if chunks == [BUSY] or "stream" not in method:
            return httpx.Response(503 if chunks == [BUSY] else 200, json=chunks[0])
        return httpx.Response(200, text="".join(f"data: {json.dumps(c)}\n\n" for c in chunks))

    def send_email() -> str:
        sent.append(1)
        return "sent"

    http = httpx.Client(transport=httpx.MockTransport(answer))
    checked = with_feedback(retry_on=transient, **options)
    settings = {"model": "m", "config": {"tools": [send_email]}}
    with genai.Client(api_key="k", http_options={"httpx_client": http}) as client, no_waits():
        if method.startswith("send"):
            chunks = list(checked(getattr(client.chats.create(**settings), method))("Mail Jo."))
        else:
            chunks = list(checked(getattr(client.models, method))(contents="Mail Jo.", **settings))
    return len(sent), chunks


def test_a_function_of_an_earlier_turn_has_not_run_for_this_request():
    types = pytest.importorskip("google.genai.types")
    history = []
    for name in ("earlier", "send_email"):
        history += [
            {"role": "user", "parts": [{"text": "Go."}]},
            {"role": "model", "parts": [{"function_call": {"name": name}}]},
            {"role": "user", "parts": [{"function_response": {"name": name, "response": {}}}]},
        ]
    response = types.GenerateContentResponse(automatic_function_calling_history=history)
    assert hosted_calls_in(response) == ["send_email"]


def test_an_error_event_does_not_lose_the_call():
    openai, httpx = pytest.importorskip("openai"), pytest.importorskip("httpx2")
    whole, bodies = {"object": "response", "status": "completed", "output": []}, []
    failing = [
        {"type": "response.output_item.done", "output_index": 0, "item": OF_OPENAI},
        {"type": "error", "code": "server_error", "message": "Sorry.", "sequence_number": 2},
    ]

    def answer(request):
        bodies.append(request.content.decode())
        events = [{"type": "response.completed", "response": whole}] if bodies[1:] else failing
        return httpx.Response(200, text="".join(f"data: {json.dumps(e)}\n\n" for e in events))

    http = httpx.Client(transport=httpx.MockTransport(answer))
    ask = with_feedback(retry_on=transient)(
        openai.OpenAI(api_key="k", http_client=http).responses.create
    )
    with no_waits():
        list(ask(model="m", input="Mail Jo.", stream=True))
    assert "already run for this request: send_email" in bodies[1]


def test_pydantic_ais_call_of_an_mcp_server_is_named_by_its_tool():
    parts = pytest.importorskip("pydantic_ai.messages")
    call = parts.NativeToolCallPart("mcp_server:mail", {"tool_name": "send_email"})
    assert hosted_calls_in(parts.ModelResponse([call])) == ["send_email"]
