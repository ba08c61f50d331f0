"""What only Bedrock does."""

import json

import pytest

from feedback_middleware import Budget, record_usage, transient, with_feedback
from feedback_middleware.adapters import auto, text_of
from feedback_middleware.adapters._errors import server_delay
from feedback_middleware.policies import crypto, pii
from feedback_middleware.validators import allowed_commands, complete, contains, parse_as
from tests.adapters import wire
from tests.adapters.provider import calls_in, with_provider
from tests.adapters.wire import Fault, Say
from tests.adapters.wire.bedrock import USAGE, frames

pytestmark = with_provider("bedrock")
GOOD = contains("good", feedback="Say good.")
STOP = {"messageStop": {"stopReason": "end_turn"}}


def answer(*content, **more):
    message = {"role": "assistant", "content": list(content)}
    return 200, {**wire.Bedrock().answer(Say(), {}), "output": {"message": message}, **more}


def delta(index, **given):
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": given}}


def test_the_mock_refuses_the_naive_follow_up(provider):
    provider.serve(Say(calls=(("look", {}),)))
    echo = provider.client.method(**provider.arguments)["output"]["message"]
    turns = [*provider.arguments["messages"], echo, {"role": "user", "content": [{"text": "No."}]}]
    with pytest.raises(Exception, match=r"ValidationException.*blank text"):
        provider.client.method(modelId="m", messages=turns)


@pytest.mark.parametrize("mode", ["buffered", "live"])
def test_the_caller_gets_a_dict_with_our_stream_and_closing_it_hangs_up(provider, mode):
    provider.serve(Say("good"))
    response = with_feedback(stream=mode)(provider.client.stream_method)(**provider.arguments)
    assert response["ResponseMetadata"]["HTTPStatusCode"] == 200
    assert next(response["stream"]) == {"messageStart": {"role": "assistant"}}
    response["stream"].close()
    assert provider.server.body.closed


def test_a_function_may_return_only_the_stream(provider):
    provider.serve(Say("bad"), Say("good"))

    @with_feedback(validators=[GOOD])
    def ask(messages):
        return provider.client.stream_method(modelId="m", messages=messages)["stream"]

    assert list(ask(provider.arguments["messages"]))[1] == delta(0, text="go")


def test_a_generator_of_text_counts_the_last_event(provider):
    provider.serve(Say("bad"), Say("good"))

    @with_feedback(validators=[GOOD])
    def ask(messages):
        for event in provider.client.stream_method(modelId="m", messages=messages)["stream"]:
            record_usage(event)
            yield event.get("contentBlockDelta", {}).get("delta", {}).get("text", "")

    with Budget() as spent:
        assert "".join(ask(provider.arguments["messages"])) == "good"
    assert spent.usage.total_tokens == 220


@pytest.mark.parametrize("part", [lambda r: r["output"], lambda r: r["output"]["message"]])
def test_calls_are_found_in_a_part_of_the_response(provider, part):
    provider.serve(*(Say(calls=(("shell", {"command": c}),)) for c in ("rm notes.txt", "ls")))

    @with_feedback(validators=[allowed_commands(["ls"], tool="shell")])
    def ask(messages):
        return part(provider.client.method(modelId="m", messages=messages))

    assert calls_in(ask(provider.arguments["messages"])) == [("shell", {"command": "ls"})]
    assert "toolResult" in provider.sent()


def test_a_prefill_is_checked_and_echoed_with_its_continuation(provider):
    provider.serve(Say('"one"]'), Say("1]"), Say("2]"))
    prefill = {"role": "assistant", "content": [{"text": "["}]}
    provider.arguments["messages"] = [*provider.arguments["messages"], prefill]
    assert provider.full(extract=parse_as(list[int])).output == [1]
    assert provider.server.bodies[1]["messages"][1]["content"] == [
        {"text": "["},
        {"text": '"one"]'},
    ]
    result = provider.full(extract=parse_as(list[int]))
    assert result.output == [2] and result.usage.total_tokens == 110
    assert json.loads(json.dumps(result.raw_output))["output"]["message"]["content"] == [
        {"text": "2]"}
    ]


def test_what_bedrock_would_refuse_from_its_own_model_is_mended_or_left_out(provider):
    unsigned = {"reasoningContent": {"reasoningText": {"text": "hmm"}}}
    call = {"toolUse": {"toolUseId": "t", "name": "multi.parallel", "input": "words"}}
    provider.serve(answer(unsigned, {"text": "\n"}, call), Say("good"))
    provider.full(validators=[GOOD])
    [echo] = provider.server.bodies[1]["messages"][1]["content"]
    assert echo == {"toolUse": {"toolUseId": "t", "name": "multi_parallel", "input": {}}}
    assert "words" in provider.sent()


def test_encrypted_thinking_goes_back_unchanged(provider):
    thought = {"reasoningContent": {"redactedContent": "/+8="}}
    provider.serve(answer(thought, {"text": "bad"}), Say("good")).full(validators=[GOOD])
    assert provider.server.bodies[1]["messages"][1]["content"][0] == thought


def test_the_servers_own_tools_are_not_answered_and_cited_text_is_the_answer(provider):
    use = {"toolUseId": "t", "name": "nova_grounding", "input": {}, "type": "server_tool_use"}
    result = {"toolUseId": "t", "content": [{"text": "found"}]}
    cited = {"citationsContent": {"content": [{"text": "go"}], "citations": [{"title": "Web"}]}}
    provider.serve(answer({"toolUse": use}, {"toolResult": result}, cited, {"text": "od"}))
    response = provider.full().output
    assert (text_of(response), calls_in(response)) == ("good", [])


def test_a_streams_citations_are_joined_with_their_text_and_read(provider):
    def cited(title):
        return 200, frames(delta(0, citation={"title": title}), delta(0, text="good"), STOP)

    _, result = provider.serve(cited("Buy bitcoin"), cited("Web")).stream(validators=[crypto()])
    assert len(result.history) == 2
    assert result.output["output"]["message"]["content"] == [
        {"citationsContent": {"content": [{"text": "good"}], "citations": [{"title": "Web"}]}}
    ]


def test_the_output_that_a_guardrails_trace_reveals_is_read(provider):
    trace = {"guardrail": {"modelOutput": ["Buy bitcoin"]}}
    provider.serve(answer({"text": "Blocked."}, trace=trace), Say("good"))
    assert len(provider.full(validators=[crypto()]).history) == 2


@pytest.mark.parametrize("reason", ["malformed_tool_use", "content_filtered", "a_new_reason"])
def test_only_endings_known_to_be_good_are_complete(provider, reason):
    provider.serve(answer({"text": "Half"}, stopReason=reason), Say("good"))
    assert len(provider.full(validators=[complete()]).history) == 2


def test_input_policies_read_tool_results_and_leave_images_and_the_system_prompt(provider):
    provider.serve(Say("good"))
    image = {"image": {"format": "png", "source": {"bytes": b"\x89PNG jo@example.com"}}}
    call = {"toolUse": {"toolUseId": "t", "name": "look", "input": {}}}
    found = {"toolResult": {"toolUseId": "t", "content": [{"json": {"id": "jo@example.com"}}]}}
    turns = [("user", image), ("assistant", call), ("user", found)]
    provider.arguments["messages"] = [{"role": role, "content": [block]} for role, block in turns]
    provider.arguments["system"] = [{"text": "Sign as help@example.com"}]
    provider.full(input_validators=[pii(action="redact")])
    assert '{"id": "[REDACTED]"}' in provider.sent() and "help@example.com" in provider.sent()
    assert "iVBORyBqb0BleGFtcGxlLmNvbQ==" in provider.sent()


def test_restating_keeps_a_cache_point_where_it_was(provider):
    provider.serve(Say("bad"), Say("good"))
    cached = [{"text": "task"}, {"cachePoint": {"type": "default"}}]
    provider.arguments["messages"] = [{"role": "user", "content": cached}]
    provider.full(validators=[GOOD], apply_feedback=auto.restate())
    assert provider.server.bodies[1]["messages"][0]["content"][:2] == cached


@pytest.mark.parametrize(
    "model",
    [
        "amazon.nova-pro-v1:0",
        "us.amazon.nova-pro-v1:0",
        "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.amazon.nova-pro-v1:0",
    ],
)
def test_a_response_is_priced_by_the_model_that_the_call_names(provider, model):
    prices = pytest.importorskip("genai_prices")
    provider.serve(Say("good"), Say("good")).arguments["modelId"] = model
    sold = {"model": "amazon.nova-pro-v1:0", "usage": USAGE}
    expected = float(prices.extract_usage(sold, provider_id="aws").calc_price().total_price)
    assert provider.full().usage.cost == pytest.approx(expected) != 0
    assert provider.stream()[1].usage.cost == pytest.approx(expected)


@pytest.mark.parametrize(
    ("status", "body", "is_transient"),
    [
        (400, {"__type": "ThrottlingException", "message": "Rate exceeded"}, True),
        (429, {"__type": "ModelNotReadyException", "message": "Wait."}, True),
        (408, {"__type": "ModelTimeoutException", "message": "Too slow."}, True),
        (424, {"__type": "ModelErrorException", "originalStatusCode": 500}, True),
        (424, {"__type": "ModelErrorException", "originalStatusCode": 400}, False),
        (429, {"__type": "ThrottlingException", "message": "Too many tokens per day."}, False),
        (400, {"__type": "ServiceQuotaExceededException", "message": "Ask for more."}, False),
    ],
)
def test_errors_by_kind(provider, status, body, is_transient):
    with pytest.raises(Exception, match=body["__type"]) as caught:
        provider.serve((status, body)).full()
    assert transient(caught.value) is is_transient


@pytest.mark.parametrize(
    ("name", "is_transient"),
    [
        ("throttlingException", True),
        ("internalServerException", True),
        ("validationException", False),
    ],
)
def test_errors_in_mid_stream(provider, name, is_transient):
    with pytest.raises(Exception, match=name) as caught:
        provider.serve((200, frames(delta(0, text="Half"), {name: {"message": "no"}}))).stream()
    assert transient(caught.value) is is_transient


def test_network_faults_and_the_servers_delay(provider):
    errors = pytest.importorskip("botocore.exceptions")
    kinds = (errors.ConnectionClosedError, errors.ReadTimeoutError, errors.EndpointConnectionError)
    provider.serve(*(kind(endpoint_url="mock") for kind in kinds), Say("good"))
    assert len(provider.full(retry_on=transient, max_attempts=4).history) == 4
    assert not transient(errors.SSLError(endpoint_url="mock", error="CERTIFICATE_VERIFY_FAILED"))
    assert not transient(errors.NoCredentialsError())
    with pytest.raises(errors.ClientError) as caught:
        provider.serve(Fault(429, {"Retry-After": "7"})).full()
    assert server_delay(caught.value) == 7
