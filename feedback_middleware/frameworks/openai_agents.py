"""`FeedbackModel`, which runs the loop around each request to a model of the OpenAI Agents SDK.

The SDK speaks the format of OpenAI's Responses whatever the provider, so each answer goes to the
loop as a `Response`. A stream is read to its end, and its events are played back if it passes. An
answer that was changed, as by unmasking, gets new events.
"""

# ruff: noqa: E402
from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple

from feedback_middleware._support.objects import field, is_model, items, updated
from feedback_middleware._support.runtime import import_extra
from feedback_middleware._types.steps import AgentStep
from feedback_middleware.adapters._api import BROKEN_OFF, assemble, tool_calls_of
from feedback_middleware.frameworks._callers import callers_variable
from feedback_middleware.frameworks._steps import CheckedSteps

import_extra("agents", "openai-agents", "FeedbackModel")

from agents import (
    ComputerTool,
    HostedMCPTool,
    ItemHelpers,
    Model,
    ModelBehaviorError,
    ModelResponse,
    MultiProvider,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    OpenAIResponsesWSModel,
    Usage,
)
from agents.models.default_models import get_default_model_settings
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types import responses
from openai.types.responses import Response

from feedback_middleware.frameworks._agents_endings import Ending, fields_after
from feedback_middleware.frameworks._agents_events import events_of
from feedback_middleware.frameworks._agents_leaks import (
    refuse_bare_agents,
    refuse_traces,
    refuse_variables,
)
from feedback_middleware.frameworks._agents_run import Setup, current_setup, is_in_run, note_setup
from feedback_middleware.frameworks._agents_sessions import Wrapper, guard_sessions, refuse_session

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from feedback_middleware._entry.options import Options

__all__ = ["FeedbackModel"]

# To copy one of these takes a fraction of the time in which OpenAI's classes are constructed.
_NO_RESPONSE = Response.model_construct(object="response")
_NO_USAGE = responses.ResponseUsage.model_construct()
#: The fields of tools and handoffs that describe them to the model.
_SCHEMAS = (
    "description",
    "params_json_schema",
    "output_json_schema",
    "_tool_namespace_description",
    "tool_config",
    "parameters",
    "environment",
    "tool_description",
    "input_json_schema",
)


class _Attempt(NamedTuple):
    response: Response
    usage: Usage
    #: What the wrapped model gave: a `ModelResponse`, or the events of a stream.
    original: Any
    #: What it raised over the answer's ending. That is raised again if no check objects.
    error: ModelBehaviorError | None = None


class _Request(NamedTuple):
    """One step, with what only the runner's own frames can tell."""

    model: Model
    instructions: str | None
    input: str | list[Any]
    settings: Any
    tools: list[Any]
    output_schema: Any
    handoffs: list[Any]
    tracing: Any
    keywords: dict[str, Any]
    stronger: dict[str, Model]

    def sent_with(self, method: Callable[..., Any], instructions: object, input: object) -> Any:
        rest = self.settings, self.tools, self.output_schema, self.handoffs, self.tracing
        return method(instructions, input, *rest, **self.keywords)

    def masked_by(self, steps: CheckedSteps) -> _Request:
        """The runner keeps its own tools and schema, so the copies only tell the model of them."""

        def masked(tool: object) -> Any:
            changes = steps.masked_fields(tool, _SCHEMAS)
            return updated(tool, **changes) if changes else tool

        steps.refuse_masked_in(self.settings.extra_args, self.settings.extra_body)
        output = self.output_schema
        if output is not None and not output.is_plain_text():
            schema = steps.masked_schemas(output.json_schema())
            output = updated(output, json_schema=lambda: schema)
        tools, handoffs = list(map(masked, self.tools)), list(map(masked, self.handoffs))
        return self._replace(tools=tools, handoffs=handoffs, output_schema=output)


class FeedbackModel(Model):  # type: ignore[misc]
    """A model whose answers are checked before the agent acts on them.

    Args:
        wrapped: Any of the SDK's models, or a name for the run's provider.
        options: Those of `with_feedback`. docs/frameworks.md lists the few that are refused.
    """

    def __init__(self, wrapped: Model | str, **options: Unpack[Options]) -> None:
        self._steps = CheckedSteps("FeedbackModel", options)
        self._given = wrapped
        self._needs_setup = self._steps.needs_every_turn or isinstance(wrapped, str)
        self._default_provider = MultiProvider()
        #: The latest provider to resolve the name, and the model that it gave.
        self._resolved: tuple[object, Model] | None = None
        self._names = [model for model in self._steps.stronger_models if isinstance(model, str)]
        for name in self._names:
            if not _is_on_same_provider(name, wrapped):
                example = f"OpenAIChatCompletionsModel({name!r}, client)"
                raise self._steps.unknown_provider(name, example)
        if self._steps.keeps_values:
            guard_sessions(_opened)

    @property
    def wrapped(self) -> Model:
        """A name is resolved as the runner would resolve it, by the provider of the run."""
        if not isinstance(self._given, str):
            return self._given
        provider, resolved = self._provider(), self._resolved
        if resolved is None or resolved[0] is not provider:
            resolved = self._resolved = provider, provider.get_model(self._given)
        return resolved[1]

    def _provider(self) -> Any:
        setup = current_setup()
        config = setup.config if setup else callers_variable("agents.", "run_config")
        if config is not None:
            return config.model_provider
        if is_in_run():
            raise self._unseen_run()
        return self._default_provider

    def _unseen_run(self) -> Exception:
        return self._steps.unseen("Give it to the agent itself: Agent(model=FeedbackModel(...)).")

    def __getattr__(self, name: str) -> Any:
        """The SDK asks a model for optional things, such as its name or support for caching."""
        if name.startswith("__") or name in ("_given", "wrapped"):
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def get_default_model_settings(self) -> Any:
        if isinstance(self._given, str) and "/" not in self._given:
            return get_default_model_settings(self._given)
        return self.wrapped.get_default_model_settings()

    def _get_request_settings(self, settings: object, **keywords: object) -> Any:
        return self.wrapped._get_request_settings(settings, **keywords)

    def get_live_input_mode(self) -> Any:
        return self.wrapped.get_live_input_mode()

    @property
    def get_retry_advice(self) -> Callable[[object], Any]:
        """The runner looks this up in each turn, just before it may leave its own task."""
        if self._needs_setup:
            note_setup()
        return lambda request: self.wrapped.get_retry_advice(request)

    def _models(self) -> list[Model]:
        own = self._resolved[1] if self._resolved else self._given
        return [m for m in (own, *self._steps.stronger_models) if not isinstance(m, str)]

    async def _cleanup_on_run_end(self, owner: object) -> None:
        for model in self._models():
            await model._cleanup_on_run_end(owner)

    async def close(self) -> None:
        for model in self._models():
            await model.close()
        await self._default_provider.aclose()

    # These two are plain functions, as the runner may await their results in another task.

    def get_response(self, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, ModelResponse]:
        return self._response(self._request(*args, **kwargs))

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return self._events(self._request(*args, **kwargs))

    def _request(
        self,
        system_instructions: str | None,
        input: str | list[Any],
        model_settings: Any,
        tools: list[Any],
        output_schema: object,
        handoffs: list[Any],
        tracing: Any,
        **keywords: Any,
    ) -> _Request:
        if keywords.get("conversation_id"):
            raise self._steps.server_held("conversation_id")
        self._steps.refuse_conversation_in(model_settings.extra_args, model_settings.extra_body)
        setup = current_setup() if self._needs_setup else None
        if setup is not None and setup.chains_responses:
            self._steps.refuse_chaining("auto_previous_response_id")
        if self._steps.keeps_values:
            self._refuse_leaks(setup, tools, handoffs, tracing)
        model = self.wrapped
        if isinstance(self._given, str) and setup and setup.agent._uses_implicit_model_settings():
            has_tools = bool(tools or handoffs)
            model_settings = self._with_defaults(model_settings, keywords.get("prompt"), has_tools)
        rest = model_settings, tools, output_schema, handoffs, tracing
        stronger = {name: self._model_named(name) for name in self._names}
        return _Request(model, system_instructions, input, *rest, keywords, stronger)

    def _model_named(self, name: str) -> Model:
        if isinstance(self._given, str):
            return self._provider().get_model(name)
        model = copy.copy(self._given)
        model.model = name
        return model

    def _with_defaults(self, settings: Any, prompt: object, has_tools: bool) -> Any:
        """The runner gives a name its default settings, and a model object none."""
        defaults = self.get_default_model_settings() or get_default_model_settings(self._given)
        implicit = {
            name
            for name in ("reasoning", "verbosity")
            if getattr(settings, name) is None and getattr(defaults, name) is not None
        }
        return self._get_request_settings(
            defaults.resolve(settings), prompt=prompt, has_tools=has_tools, implicit_fields=implicit
        )

    def _refuse_leaks(
        self, setup: Setup | None, tools: list[Any], handoffs: list[Any], tracing: Any
    ) -> None:
        steps = self._steps
        if steps.hides_values:
            refuse_traces(steps, tools, tracing)
        if setup is None:
            if is_in_run():
                raise self._unseen_run()
            return
        refuse_session(steps, setup.session)  # in case its own guard could not see this model
        if steps.hides_values:  # what a policy blocks gets to no other agent
            refuse_bare_agents(steps, setup, tools, handoffs, _opened)

    async def _response(self, request: _Request) -> ModelResponse:
        passed, attempt, usage = await self._checked(_ask, request)
        if attempt is None:
            return ModelResponse(passed.output, usage, None)
        if attempt.error is not None:
            raise attempt.error
        answer = copy.copy(attempt.original)
        answer.output, answer.usage = passed.output, usage
        return answer

    async def _events(self, request: _Request) -> AsyncIterator[Any]:
        passed, attempt, usage = await self._checked(_read_stream, request)
        is_unchanged = attempt is not None and passed is attempt.response
        if attempt is not None and (attempt.error or not _has_final_event(attempt.original)):
            for event in attempt.original if is_unchanged else ():
                yield event
            if attempt.error is not None:
                raise attempt.error
            return  # the runner raises
        if attempt is None:
            *events, last = events_of(passed)
        elif is_unchanged:
            *events, last = attempt.original
        else:
            last = attempt.original[-1]  # the SDK may have marked it
            last = updated(last, response=updated(last.response, output=passed.output))
            events = events_of(last.response)[:-1]
        if attempt is None or usage is not attempt.usage:
            last = updated(last, response=updated(last.response, usage=_as_response_usage(usage)))
        for event in (*events, last):
            yield event

    async def _checked(
        self, send: Callable[[Model, _Request, Any, Any], Awaitable[_Attempt]], request: _Request
    ) -> tuple[Response, _Attempt | None, Usage]:
        """The answer that passed, the attempt that it came from, and the usage of all attempts."""
        name, attempts = _name_of(request.model), list[_Attempt]()

        async def attempt(messages: Any, instructions: Any, model: Any, **_: object) -> Response:
            if model is name:
                model = request.model
            elif isinstance(model, str):
                model = request.stronger[model]
            sent = list(map(_as_input_item, messages))
            if self._steps.masks_values:
                refuse_variables(self._steps, request.keywords.get("prompt"))
            shown = request.masked_by(self._steps) if self._steps.has_masked() else request
            attempts.append(await send(model, shown, instructions, sent))
            return attempts[-1].response

        given, tools = request.input, [*request.tools, *request.handoffs]
        passed = await self._steps.arun(
            AgentStep(attempt, _finals),
            messages=ItemHelpers.input_to_new_input_list(given)
            if isinstance(given, str)
            else given,
            instructions=request.instructions,
            model=name,
            tools=[definition for tool in tools for definition in _definitions_of(tool)],
            output_tools=[],
            temperature=request.settings.temperature,
            previous_response_id=request.keywords.get("previous_response_id"),
        )
        source = None
        if isinstance(passed, str):
            passed = _response_of_text(passed, name)
        elif isinstance(passed, Response):
            # A redacted or unmasked copy shares its usage with the original.
            same = (a for a in reversed(attempts) if a.response.usage is passed.usage)
            source = next((a for a in same if a.response.id == passed.id), None)
        else:
            raise self._steps.unusable(passed, "an openai Response")
        if source is not None and len(attempts) == 1:
            return passed, source, source.usage
        usage = Usage()
        for made in attempts:
            usage.add(made.usage)
        return passed, source, usage


def _opened(model: object) -> Wrapper | None:
    if not isinstance(model, FeedbackModel):
        return None
    # A name in `escalate` goes to the provider or the client of the wrapped model.
    stronger = [other for other in model._steps.stronger_models if not isinstance(other, str)]
    return Wrapper(model._steps, [model._given, *stronger])


# An attempt


async def _ask(model: Model, request: _Request, instructions: object, input: object) -> _Attempt:
    ending = Ending(model, request.settings.max_tokens)
    try:
        given = await request.sent_with(ending.model.get_response, instructions, input)
    except ModelBehaviorError as error:
        return _failed_attempt(error, model, [])
    response = updated(
        _NO_RESPONSE,
        id=given.response_id,
        model=_name_of(model),
        output=given.output,
        usage=_as_response_usage(given.usage),
        store=request.settings.store,
        end_turn=False if given.checkpoint_reason else given.end_turn,
    )
    if fields := ending.fields(response, is_streamed=False):
        response = updated(response, **fields)
    return _Attempt(response, given.usage, given)


async def _read_stream(
    model: Model, request: _Request, instructions: object, input: object
) -> _Attempt:
    ending, events = Ending(model, request.settings.max_tokens), []
    try:
        async for event in request.sent_with(ending.model.stream_response, instructions, input):
            events.append(event)
    except ModelBehaviorError as error:
        return _failed_attempt(error, model, events)
    response = assemble(events)
    if not isinstance(response, Response):
        response = _empty_response(model, status=BROKEN_OFF)
    fields = ending.fields(response, is_streamed=True)
    control = getattr(events[-1], "_agents_control", None) if events else None
    if control is not None and (control.checkpoint_reason or control.end_turn is False):
        fields = {
            "status": "completed",
            "end_turn": False,
        }  # a paused turn, which the runner resumes
    elif field(response, "end_turn") is False:
        fields["end_turn"] = None  # the runner takes no notice of it
    response = updated(response, **fields) if fields else response
    return _Attempt(response, _as_usage(response.usage), events)


def _failed_attempt(error: ModelBehaviorError, model: Model, events: list[Any]) -> _Attempt:
    """An answer that the SDK gave up on for its ending is one more to check. Else this raises."""
    if not (fields := fields_after(error)):
        raise error
    usage = error._terminal_usage or Usage(requests=1)
    response = assemble(events) if events else None
    if not isinstance(response, Response):
        response = _empty_response(model)
    response = updated(response, usage=_as_response_usage(usage), **fields)
    return _Attempt(response, usage, events, error)


def _empty_response(model: Model, **fields: Any) -> Response:
    return updated(_NO_RESPONSE, model=_name_of(model), output=[], **fields)


def _has_final_event(events: list[Any]) -> bool:
    return bool(events) and events[-1].type in ("response.completed", "response.incomplete")


def _finals(answer: object) -> list[Any]:
    """The runner returns the last message, unless it has calls to run or is told to go on."""
    if not isinstance(answer, Response):
        return [answer]
    if field(answer, "end_turn") is False:
        return []
    kinds = [item.type for item in answer.output]
    if "function_call" in kinds or (kinds != ["message"] and tool_calls_of(answer)):
        return []
    messages = [item for item in answer.output if item.type == "message"]
    if not messages:
        return [] if any(kind.endswith("_call") for kind in kinds) else [answer]
    *earlier, last = messages
    is_aside = field(last, "phase") == "commentary"  # which checks of the text skip
    if not is_aside and all(field(message, "phase") == "commentary" for message in earlier):
        return [answer]
    alone = updated(last, phase=None) if is_aside else last
    kept = (item for item in answer.output if item.type != "message" or item is last)
    return [updated(answer, output=[alone if item is last else item for item in kept])]


# Translations


def _is_on_same_provider(name: str, wrapped: Model | str) -> bool:
    if isinstance(wrapped, str):  # the prefix chooses the provider, and LiteLLM's goes on
        return name.rpartition("/")[0] == wrapped.rpartition("/")[0]
    has_client = isinstance(wrapped, (OpenAIChatCompletionsModel, OpenAIResponsesModel))
    return has_client and not isinstance(wrapped, OpenAIResponsesWSModel)


def _name_of(model: Model) -> str | None:
    name = getattr(model, "model", None)
    return name if isinstance(name, str) else None


def _definitions_of(tool: Any) -> list[Any]:
    """By the names that their calls have."""
    if isinstance(tool, ComputerTool):
        return [{"name": "computer"}]
    if isinstance(tool, HostedMCPTool):
        allowed = tool.tool_config.get("allowed_tools")
        return [{"name": name} for name in items(allowed) or items(allowed, "tool_names")]
    if hasattr(tool, "tool_name"):  # a handoff
        return [{"name": tool.tool_name, "parameters": tool.input_json_schema or None}]
    definition = {"name": tool.name, "parameters": getattr(tool, "params_json_schema", None)}
    if namespace := getattr(tool, "_tool_namespace", None):
        return [{"type": "namespace", "name": namespace, "tools": [definition]}]
    return [definition]


def _as_input_item(item: object) -> Any:
    """The SDK's models take dicts, and a retry echoes the rejected items as objects."""
    if not is_model(item):
        return item
    if any(field(part, "type") == "refusal" for part in items(item, "content")):
        # Most servers for Chat Completions take a refusal back only as text.
        said = (field(part, "refusal") or field(part, "text") for part in items(item, "content"))
        item = updated(item, content=[_text_part("".join(filter(None, said)))])
    return ModelResponse([item], Usage(), None).to_input_items()[0]


_COUNTS = (
    "input_tokens",
    "input_tokens_details",
    "output_tokens",
    "output_tokens_details",
    "total_tokens",
)


def _as_response_usage(usage: Usage) -> Any:
    if not usage.total_tokens:
        return None
    return updated(_NO_USAGE, **{name: getattr(usage, name) for name in _COUNTS})


def _as_usage(usage: object) -> Usage:
    counts = {name: field(usage, name) for name in _COUNTS}
    return Usage(requests=1, **{name: n for name, n in counts.items() if n is not None})


def _text_part(text: str) -> Any:
    return responses.ResponseOutputText(type="output_text", text=text, annotations=[])


def _response_of_text(text: str, model: str | None) -> Response:
    part = _text_part(text)
    message = responses.ResponseOutputMessage(
        id=FAKE_RESPONSES_ID, type="message", role="assistant", status="completed", content=[part]
    )
    return Response.model_construct(
        id=FAKE_RESPONSES_ID, object="response", model=model, status="completed", output=[message]
    )
