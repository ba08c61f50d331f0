"""Values in the parts of a request that the person did not write: earlier answers, and schemas."""

import copy
import json
import re
from functools import partial, wraps
from typing import Literal

import pydantic
import pytest
import tenacity

from feedback_middleware import ConfigurationError, InputRejected, Request, run, with_feedback
from feedback_middleware.adapters import tool_calls_of
from feedback_middleware.policies import pii, secrets
from feedback_middleware.validators import length
from tests.samples import completion

JO, SHOP = "jo.marsh@example.com", "help@shop.example.com"
ASKS = {"role": "user", "content": f"I am {JO}"}
SCHEMA = {"properties": {"to": {"enum": [JO, SHOP], "description": f"See example.com, or {JO}"}}}


def sent(policy, **arguments):
    seen, before = [], copy.deepcopy(arguments)
    with_feedback(input_validators=[policy])(lambda **given: seen.append(given) or "")(**arguments)
    assert arguments == before
    return seen[0]


def assistant(content=None, **fields):
    return {"role": "assistant", "content": content, **fields}


@pytest.mark.parametrize(
    "turn",
    [
        assistant(f"Noted, {JO}"),
        assistant([{"type": "tool_use", "id": "1", "name": "f", "input": {"to": JO}}]),
        assistant([{"type": "tool_use", "id": "1", "name": "f", "input": {"n": 4111111111111111}}]),
        assistant(tool_calls=[{"id": "1", "function": {"arguments": json.dumps({"to": JO})}}]),
        assistant("Hi", reasoning_content=JO),
        assistant([{"type": "thinking", "thinking": JO}]),
        assistant([{"reasoningContent": {"reasoningText": {"text": JO}}}]),
        {"role": "model", "parts": [{"text": JO}, {"text": JO, "thought": True}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": json.dumps([JO])},
        ("ai", JO),
    ],
)
def test_the_models_earlier_turns_are_redacted_and_the_system_prompt_is_not(turn):
    messages = [{"role": "system", "content": SHOP}, turn, {"role": "user", "content": "Hi"}]
    request = repr(sent(pii(action="redact"), messages=messages, system=SHOP))
    assert JO not in request and "4111" not in request and "[REDACTED]" in request
    assert request.count(SHOP) == 2


def test_so_are_those_of_pydantic_ai():
    parts = pytest.importorskip("pydantic_ai.messages")
    messages = [
        parts.ModelRequest([parts.SystemPromptPart(SHOP), parts.UserPromptPart("Hi")]),
        parts.ModelResponse([parts.ThinkingPart(JO), parts.TextPart(JO)]),
    ]
    request = repr(sent(pii(action="redact"), messages=messages))
    assert JO not in request and SHOP in request


def test_what_the_provider_signed_goes_back_to_it_unchanged():
    signed = {"type": "thinking", "thinking": SHOP, "signature": "s"}
    request = sent(pii(action="redact"), messages=[assistant([signed]), ASKS])
    assert request["messages"][0]["content"] == [signed]


def test_an_earlier_answer_does_not_get_a_request_rejected():
    messages = [assistant(SHOP), {"role": "user", "content": "Thanks"}]
    assert sent(pii(), messages=messages) == {"messages": messages}


@pytest.mark.parametrize(
    "settings",
    [
        {"tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]},
        {"functions": [{"name": "f", "parameters": SCHEMA}]},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        {"toolConfig": {"tools": [{"toolSpec": {"inputSchema": {"json": SCHEMA}}}]}},
        {"config": {"tools": [{"function_declarations": [{"parameters": SCHEMA}]}]}},
    ],
)
def test_a_masked_value_is_masked_in_a_schema_too(settings):
    request = sent(pii(action="mask"), model="m", messages=[ASKS], **settings)
    expected = json.dumps(settings).replace(JO, "<EMAIL_1>")
    assert json.dumps({name: request[name] for name in settings}) == expected


def test_the_models_choice_from_a_masked_enum_comes_back_real():
    @with_feedback(input_validators=[pii(action="mask")])
    def ask(messages, tools):
        chosen = tools[0]["input_schema"]["properties"]["to"]["enum"][0]
        assert chosen == "<EMAIL_1>"
        return completion("", calls=[("send", json.dumps({"to": chosen}))])

    answer = ask([ASKS], [{"name": "send", "input_schema": SCHEMA}])
    assert tool_calls_of(answer)[0].arguments == {"to": JO}


def test_a_hosted_tool_keeps_the_key_that_it_needs():
    tools = [{"type": "mcp", "authorization": "hunter2hunter2"}]
    assert sent(secrets(action="mask"), input="password=hunter2hunter2", tools=tools) == {
        "input": "password=<SECRET_1>",
        "tools": tools,
    }


def test_a_class_whose_schema_holds_a_masked_value_is_refused():
    class Mail(pydantic.BaseModel):
        to: Literal["jo.marsh@example.com"]

    with pytest.raises(ConfigurationError, match="schema of Mail"):
        sent(pii(action="mask"), model="m", messages=[ASKS], response_format=Mail)


def test_a_masked_value_is_masked_in_a_tools_examples():
    sent, address = [], "jo.marsh@example.com"
    tool = {"name": "send", "input_schema": {}, "input_examples": [{"to": address}]}

    @with_feedback(input_validators=[pii(action="mask")])
    def ask(prompt, tools):
        sent.extend(tools)
        return "Done"

    ask(f"Mail {address}", tools=[tool])
    assert sent[0]["input_examples"] == [{"to": "<EMAIL_1>"}]


retried = tenacity.retry(stop=tenacity.stop_after_attempt(1))


@pytest.mark.parametrize("action", ["mask", "redact"])
@pytest.mark.parametrize("around", [partial, retried])
def test_what_a_partial_binds_does_not_reach_the_model(action, around):
    guarded, seen = with_feedback(input_validators=[pii(action=action)]), []

    def ask(history, prompt):
        seen.append(history)
        return "Hello."

    with pytest.raises(ConfigurationError, match=r"'history'.*partial\(with_feedback"):
        guarded(around(partial(ask, [ASKS])))("Hi")
    assert seen == []
    partial(guarded(ask), [ASKS])("Hi")
    guarded(around(partial(ask, history=[ASKS])))(prompt="Hi")
    guarded(around(partial(ask, [])))(f"I am {JO}")
    assert len(seen) == 3 and JO not in str(seen)


def test_what_an_escalations_function_has_of_its_own_is_masked_too():
    seen = []

    def small(prompt, system=f"Ours is {SHOP}"):
        return "Too long an answer."

    def bound(prompt, system):
        seen.append(system)
        return "Hello."

    def with_default(prompt, system=f"It is from {JO}"):
        return bound(prompt, system)

    for large in partial(bound, system=f"It is from {JO}"), with_default:
        guarded = with_feedback(
            input_validators=[pii(action="mask")], validators=[length(max=9)], escalate={2: large}
        )
        assert guarded(small)(f"I am {JO}") == "Hello."
    assert len(seen) == 2 and all(re.fullmatch(r"It is from <EMAIL_\d>", each) for each in seen)


def test_an_escalations_function_that_passes_its_keywords_on_gets_the_masked_default():
    def ask(prompt, model="small", system=f"Ours is {SHOP}"):
        return "Too long an answer for a greeting." if model == "small" else system

    def large(prompt, **settings):
        seen.append(ask(prompt, model="large", **settings))
        return "Hello."

    seen = []
    guarded = with_feedback(
        input_validators=[pii(action="mask")], validators=[length(max=9)], escalate={2: large}
    )
    assert guarded(ask)("Hi") == "Hello." and seen == ["Ours is <EMAIL_1>"]


def test_a_masked_value_that_a_partial_binds_in_kwargs_is_passed_on_or_refused():
    def fill(prompt, model="small", **variables):
        seen.append(variables)
        return "Too long an answer." if model == "small" else "Hello."

    def guarded(large):
        options = {"validators": [length(max=9)], "escalate": {2: large}}
        return with_feedback(input_validators=[pii(action="mask")], **options)(ask)

    seen, ask = [], partial(fill, customer=JO)
    with pytest.raises(ConfigurationError, match="default of 'customer'"):
        guarded(lambda prompt: ask(prompt, model="large"))("Hi")
    assert guarded(lambda prompt, **rest: ask(prompt, model="large", **rest))("Hi") == "Hello."
    assert seen == [{"customer": "<EMAIL_1>"}] * 2


@pytest.mark.parametrize(
    ("large", "sent"),
    [
        (lambda prompt, system: system, "<EMAIL_1>"),
        (lambda prompt, system=None: system, "<EMAIL_1>"),
        (lambda prompt, system="": system, "<EMAIL_1>"),
        (lambda prompt, system=False: system, "<EMAIL_1>"),
        (lambda prompt, system=...: system, "<EMAIL_1>"),
        (lambda prompt, system="Be brief.": system, "Be brief."),
        (partial(lambda prompt, **rest: rest["system"], system="Be brief."), "Be brief."),
    ],
)
def test_an_escalations_function_gets_the_masked_default_unless_it_has_its_own(large, sent):
    @wraps(large)
    def noting(*args, **kwargs):
        seen.append(large(*args, **kwargs))
        return "Hello."

    seen = []
    guarded = with_feedback(
        input_validators=[pii(action="mask")], validators=[length(max=9)], escalate={2: noting}
    )
    assert guarded(lambda prompt, system=SHOP: "Too long an answer.")("Hi") == "Hello."
    assert seen == [sent]


def test_an_escalations_function_that_would_send_the_real_default_is_refused_at_once():
    seen = []

    def ask(prompt, model="small", system=f"Ours is {SHOP}"):
        seen.append(system)
        return "Too long an answer." if model == "small" else "Hello."

    options = {"validators": [length(max=9)], "escalate": {2: lambda prompt: ask(prompt, "large")}}
    with pytest.raises(ConfigurationError, match="default of 'system'") as refused:
        with_feedback(input_validators=[pii(action="mask")], **options)(ask)("Hi")
    assert seen == [] and SHOP not in str(refused.value)
    public = pii(action="mask", allow=[SHOP])
    assert with_feedback(input_validators=[public], **options)(ask)(f"I am {JO}") == "Hello."


@pytest.mark.parametrize("action", ["mask", "redact"])
def test_run_keeps_a_bound_value_from_the_model_as_the_decorator_does(action):
    def ask(prompt=JO, about=""):
        seen.extend([prompt, about])
        return "Hello."

    seen = []
    invoke = partial(ask, about=f"It is from {JO}")
    run(request=f"I am {JO}", invoke=invoke, input_validators=[pii(action=action)])
    assert seen[1].startswith("It is from ") and JO not in str(seen)


@pytest.mark.parametrize("again", ["Again.", Request("Again.")])
def test_a_bound_value_stays_redacted_in_a_request_that_is_built_anew(again):
    def ask(prompt, about):
        seen.append(about)
        return "Hello." if prompt == "Again." else "Too long an answer."

    seen = []
    run(
        request=Request("Hi"),
        invoke=partial(ask, about=JO),
        input_validators=[pii(action="redact")],
        validators=[length(max=9)],
        apply_feedback=lambda feedback, request: again,
    )
    assert seen == ["[REDACTED]"] * 2


def test_an_escalations_function_must_take_a_bound_value_that_is_redacted():
    ask = partial(lambda prompt, about: pytest.fail("The model was called."), about=JO)
    guarded = with_feedback(
        input_validators=[pii(action="redact")], escalate={2: lambda prompt: ask(prompt)}
    )
    with pytest.raises(ConfigurationError, match="default of 'about'"):
        guarded(ask)("Hi")


def test_run_masks_a_default():
    def ask(prompt, system=f"Ours is {SHOP}"):
        seen.append(system)
        return "Hello."

    seen = []
    run(request="Hi", invoke=ask, input_validators=[pii(action="mask")])
    assert seen == ["Ours is <EMAIL_1>"]


def test_an_escalations_function_gets_its_credential_under_any_name():
    key, seen = "sk-proj-" + "Zx81Qm4Lw7Tb2Nc9" * 3, []

    def large(text, login):
        seen.extend([text, login])
        return "Hello."

    guarded = with_feedback(
        input_validators=[secrets(action="mask")], validators=[length(max=9)], escalate={2: large}
    )
    guarded(lambda prompt, api_key: "Too long an answer.")(f"Is {key} valid?", key)
    assert seen[0].startswith("Is <SECRET_1> valid?") and seen[1] == key


def test_an_escalations_default_is_not_sent_where_an_argument_fills_its_place():
    def small(prompt, context):
        return "Too long an answer."

    def large(prompt, system=f"Ours is {SHOP}"):
        return system

    guarded = with_feedback(
        input_validators=[pii(action="mask")], validators=[length(max=9)], escalate={2: large}
    )
    assert guarded(small)("Hello.", "Be brief.") == "Be brief."


@pytest.mark.parametrize(
    "large",
    [
        lambda prompt, persona, system=SHOP: [prompt, system],
        lambda text, persona, system=SHOP, /: [text, system],
        partial(lambda prompt, text, persona, system=SHOP: [text, system], "Be brief."),
        lambda *args, system=SHOP: [args[0], system],
        lambda text, persona, prompt=SHOP: [text, prompt],
    ],
)
@pytest.mark.parametrize(
    "small", [lambda prompt, system: "Too long an answer.", lambda prompt, *more: "Also too long."]
)
def test_an_escalations_function_is_masked_whatever_it_calls_its_parameters(small, large):
    seen = []

    @wraps(large)
    def noting(*args, **kwargs):
        seen.extend(large(*args, **kwargs))
        return "Hello."

    guarded = with_feedback(
        input_validators=[pii(action="mask")], validators=[length(max=9)], escalate={2: noting}
    )
    assert guarded(small)(JO, "Be kind.") == "Hello."
    assert seen[0].startswith("<EMAIL_1>") and seen[1] == "<EMAIL_2>"


def test_only_a_policy_reads_what_a_partial_binds_by_position():
    def answer(persona, question, feedback=None):
        return "Hello."

    guarded = with_feedback(input_validators=[length(max=40), pii()])
    ask = guarded(partial(answer, "Be kind. " * 20))
    assert ask("Hi") == "Hello."
    with pytest.raises(InputRejected, match="at most 40"):
        ask("Hi " * 20)
    with pytest.raises(InputRejected, match="e-mail"):
        guarded(partial(answer, JO))("Hi")


@pytest.mark.parametrize(
    "options", [{"validators": [pii()]}, {"input_validators": [pii(action="mask")]}]
)
def test_a_conversation_that_only_the_answer_shows_is_refused(options):
    """Its <EMAIL_1> may be another turn's address."""
    responses = pytest.importorskip("openai.types.responses")
    said = {"type": "message", "content": [{"type": "output_text", "text": "Hello."}]}

    @with_feedback(**options)
    def ask(prompt, thread):
        return responses.Response.construct(
            object="response", status="completed", output=[said], conversation=thread
        )

    assert ask(f"I am {JO}", None).output_text == "Hello."
    with pytest.raises(ConfigurationError, match="Leave out conversation="):
        ask(f"I am {JO}", {"id": "conv_1"})
