"""`FeedbackMiddleware`, which runs the loop around each model call of a LangChain agent.

Each attempt calls the middleware's handler. The handlers of LangChain's streams hear nothing
meanwhile, and are then told of the answer that passed, as if it were the only one. All other
callbacks, such as tracers and token counters, see every attempt.
"""

# ruff: noqa: E402
from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

from feedback_middleware._callables.runnables import definition_of, output_schemas_of, settings_in
from feedback_middleware._support.objects import field, updated
from feedback_middleware._support.runtime import import_extra
from feedback_middleware._types.steps import AgentStep
from feedback_middleware.adapters._api import BROKEN_OFF, hold_graph_streams, parsed_arguments
from feedback_middleware.exceptions import ConfigurationError, Paused, _OwnError
from feedback_middleware.frameworks._callers import callers_variable
from feedback_middleware.frameworks._steps import CheckedSteps

import_extra("langchain.agents", "langchain", "FeedbackMiddleware")

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import (
    AutoStrategy,
    OutputToolBinding,
    ProviderStrategy,
    ProviderStrategyBinding,
    StructuredOutputValidationError,
    ToolStrategy,
)
from langchain.chat_models.base import _BUILTIN_PROVIDERS
from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler, CallbackManager
from langchain_core.exceptions import IncompleteStreamError, ModelError
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage, message_chunk_to_message
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp

from feedback_middleware.frameworks._langchain_leaks import refuse_leaks
from feedback_middleware.frameworks._langsmith import (
    guard_runs,
    refuse_parts,
    refuse_tracers,
    refuse_tracing,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from feedback_middleware._entry.options import Options

__all__ = ["FeedbackMiddleware"]


class FeedbackMiddleware(AgentMiddleware):  # type: ignore[misc]
    """Check each answer of a `create_agent` agent's model, before the agent acts on it.

    Args:
        options: Those of `with_feedback`. docs/frameworks.md lists the few that are refused.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__()
        self._steps = CheckedSteps("FeedbackMiddleware", options)
        self._has_seen_agent = False
        self._resumes_pauses = False

    @property
    def name(self) -> str:
        """LangChain wants each middleware of an agent to have its own.

        `create_agent` asks for it, and that is the only time to see what else the agent has.
        """
        listed = list(callers_variable("langchain.agents.factory", "middleware") or ())
        if self in listed:
            if self._steps.keeps_values:
                refuse_leaks(self._steps, self, listed)
            if self._steps.hides_values:
                refuse_tracing(self._steps)
            resumes = any(map(_is_for_pauses, listed[: listed.index(self)]))
            # If several agents share this middleware, all of them must.
            self._resumes_pauses = resumes and (self._resumes_pauses or not self._has_seen_agent)
            self._has_seen_agent = True
        return self._steps.name

    @property
    def transformers(self) -> tuple[()]:
        """It has none. This is all that `create_agent` asks for while it holds the graph."""
        builder = callers_variable("langchain.agents.factory", "graph")
        if builder is not None and self._steps.hides_values:
            guard_runs(self._steps, builder)
        return ()

    def _finals(self, answer: object) -> list[Any]:
        """The agent also ends if it could read none of the calls, or at a pause that it leaves."""
        if self._resumes_pauses and _is_paused(answer):
            return []
        return [] if getattr(answer, "tool_calls", None) else [answer]

    def _step_for(self, request: ModelRequest) -> _Step:
        with _errors_translated():
            if self._steps.keeps_values and not self._has_seen_agent:
                raise self._steps.unseen(
                    "List it in create_agent(middleware=[...]) itself, and name it only by name=."
                )
            return _Step(self._steps, request)

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        step = self._step_for(request)

        def attempt(**sent: object) -> Any:
            with step.attempting():
                step.receive(handler(step.request_for(**sent)))
            return step.answers[-1]

        with _streams_held(CallbackManager, step) as streams, _errors_translated():
            passed = self._steps.run(AgentStep(attempt, self._finals), **step.arguments)
            message, response = step.finish(passed)
        if streams is not None:
            [run] = streams.on_chat_model_start({}, [request.messages], name=step.model_class)
            run.on_llm_new_token(message.text, chunk=_as_chunk(message))
            run.on_llm_end(_as_result(message))
        return response

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        step = self._step_for(request)

        async def attempt(**sent: object) -> Any:
            with step.attempting():
                step.receive(await handler(step.request_for(**sent)))
            return step.answers[-1]

        with _streams_held(AsyncCallbackManager, step) as streams, _errors_translated():
            passed = await self._steps.arun(AgentStep(attempt, self._finals), **step.arguments)
            message, response = step.finish(passed)
        if streams is not None:
            [run] = await streams.on_chat_model_start({}, [request.messages], name=step.model_class)
            await run.on_llm_new_token(message.text, chunk=_as_chunk(message))
            await run.on_llm_end(_as_result(message))
        return response


class _Step:
    """Translates one request for the loop, and keeps what the handler gave for each attempt."""

    def __init__(self, steps: CheckedSteps, request: ModelRequest) -> None:
        self._steps, self._request = steps, request
        self._output_tools = _output_tools_of(request.response_format, steps.has_checks)
        model = request.model
        names = [name for name in steps.stronger_models if isinstance(name, str)]
        self._named = {name: _on_own_provider(name, model, steps) for name in names}
        for asked in (model, *steps.stronger_models):
            steps.refuse_conversation_in(request.model_settings, *settings_in(asked))
        if steps.hides_values:  # in case the graph has no guard, or a tracer was added in mid-run
            callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
            refuse_tracers(steps, callbacks)
            refuse_parts(steps, callbacks, model, request.tools)
        self.model_class = type(model).__name__
        self._model_name = getattr(model, "model_name", None) or getattr(model, "model", None)
        temperature = getattr(model, "temperature", None)
        outputs = (
            {"name": name, "parameters": spec.json_schema}
            for name, spec in self._output_tools.items()
        )
        self.arguments = {
            "messages": list(request.messages),
            "instructions": request.system_message,
            "model": self._model_name,
            "tools": [*request.tools, *outputs],
            "output_tools": list(self._output_tools),
            "temperature": request.model_settings.get("temperature", temperature),
        }
        self.answers: list[AIMessage] = []
        self._results: list[ModelResponse | Exception] = []
        self.streamed_calls = _StreamedCalls() if steps.has_checks else None

    def request_for(
        self, messages: Any, instructions: Any, model: Any, **_: object
    ) -> ModelRequest:
        if model is self._model_name:
            model = self._request.model
        elif isinstance(model, str):
            model = self._named[model]
        request = self._request.override(
            messages=list(messages), system_message=instructions, model=model
        )
        if not self._steps.has_masked():
            return request
        self._steps.refuse_masked_in(request.model_settings, *settings_in(model))
        return _with_masked_schemas(request, self._steps)

    @contextlib.contextmanager
    def attempting(self) -> Iterator[None]:
        try:
            yield
        except StructuredOutputValidationError as error:
            # The checks may have it fixed, and it may parse once its placeholders are restored.
            self.answers.append(error.ai_message)
            self._results.append(error)
        except IncompleteStreamError as error:
            part = error.raw_message or AIMessage("")
            metadata = {**part.response_metadata, "finish_reason": BROKEN_OFF, "status": None}
            self.answers.append(updated(message_chunk_to_message(part), response_metadata=metadata))
            self._results.append(error)
        except GraphBubbleUp as interrupt:
            raise _Interrupted from interrupt

    def receive(self, response: ModelResponse) -> None:
        answers = [message for message in response.result if isinstance(message, AIMessage)]
        if len(answers) != 1:
            raise ConfigurationError(
                f"A middleware gave {self._steps.name} {len(answers)} answers, and it can check "
                f"only one. List {self._steps.name} after that middleware."
            )
        [answer] = answers
        if (
            self.streamed_calls
            and (written := self.streamed_calls.as_written(answer)) is not answer
        ):
            answer, response = written, ModelResponse([written])
        self.answers.append(answer)
        self._results.append(response)

    def finish(self, passed: object) -> tuple[AIMessage, ModelResponse]:
        """The message that the agent gets, with the usage of all attempts, and its response."""
        answer = AIMessage(passed) if isinstance(passed, str) else passed
        if not isinstance(answer, AIMessage):
            raise self._steps.unusable(answer, "an AIMessage")
        message = answer
        if any(other is not answer and other.usage_metadata for other in self.answers):
            total = functools.reduce(add_usage, (a.usage_metadata for a in self.answers), None)
            message = answer.model_copy(update={"usage_metadata": total})
        attempts = reversed(list(zip(self.answers, self._results, strict=True)))
        given, result = next((pair for pair in attempts if pair[0].id == answer.id), (None, None))
        if given is None or result is None:
            return message, self._parsed_again(message, is_json=False)
        if isinstance(result, IncompleteStreamError):
            raise result
        if (given.text, given.tool_calls) != (answer.text, answer.tool_calls):
            was_parsed = isinstance(result, Exception) or result.structured_response is not None
            return message, self._parsed_again(message, is_json=was_parsed)
        if isinstance(result, Exception):
            raise result
        messages = [message if other is given else other for other in result.result]
        return message, ModelResponse(messages, result.structured_response)

    def _parsed_again(self, message: AIMessage, *, is_json: bool) -> ModelResponse:
        """The handler parsed the answer before it was unmasked, redacted or replaced."""
        wanted = self._request.response_format
        calls = [call for call in message.tool_calls if call["name"] in self._output_tools]
        if len(calls) > 1:
            error = "Error: give one structured response, and no more."
            return ModelResponse([message, *(_result_of(call, error) for call in calls)])
        if calls:
            binding = OutputToolBinding.from_schema_spec(self._output_tools[calls[0]["name"]])
            try:
                value = binding.parse(calls[0]["args"])
            except ValueError as error:
                if getattr(wanted, "handle_errors", True) is False:
                    raise StructuredOutputValidationError(
                        calls[0]["name"], error, message
                    ) from error
                return ModelResponse([message, _result_of(calls[0], f"Error: {error}")])
            said = getattr(wanted, "tool_message_content", None) or "The response was returned."
            return ModelResponse([message, _result_of(calls[0], said)], value)
        if not is_json:
            return ModelResponse([message])
        spec = ProviderStrategy(_schema_of(wanted)).schema_spec
        try:
            value = ProviderStrategyBinding.from_schema_spec(spec).parse(message)
        except ValueError as error:
            raise StructuredOutputValidationError(spec.name, error, message) from error
        return ModelResponse([message], value)


def _is_for_pauses(middleware: object) -> bool:
    return any(kind.__name__ == "AnthropicPauseTurnMiddleware" for kind in type(middleware).mro())


def _is_paused(answer: object) -> bool:
    metadata = field(answer, "response_metadata") or {}
    is_anthropics = metadata.get("model_provider") == "anthropic"
    return bool(is_anthropics and metadata.get("finish_state") == "suspended")


def _on_own_provider(given: str, model: Any, steps: CheckedSteps) -> Any:
    """A copy of the model with another name, and so with the same client."""
    fields = getattr(type(model), "model_fields", ())
    key = next((key for key in ("model_name", "model", "model_id") if key in fields), None)
    # On Azure the deployment chooses the model, whatever its name.
    is_here = key is not None and not getattr(model, "deployment_name", None)
    prefix, colon, name = given.partition(":")
    if not (colon and prefix in _BUILTIN_PROVIDERS):
        name = given
    elif is_here:
        is_here = prefix == model._get_ls_params().get("ls_provider")
    if not is_here:
        raise steps.unknown_provider(given, f"init_chat_model({given!r})")
    return model.model_copy(update={key: name, "profile": None})


def _with_masked_schemas(request: ModelRequest, steps: CheckedSteps) -> ModelRequest:
    """The agent runs its own tools, so the copies only tell the model of them."""
    if request.response_format is not None:  # the agent sends the schema that it was made with
        schemas = output_schemas_of(_schema_of(request.response_format))
        if steps.masked_schemas(schemas) is not schemas:
            raise steps.leak(
                "the model, through the schema in response_format,",
                "Take the value out of it, or if it is public, name it in the policy's allow=.",
            )
    return request.override(tools=[_masked_tool(tool, steps) for tool in request.tools])


def _masked_tool(tool: Any, steps: CheckedSteps) -> Any:
    if not isinstance(tool, BaseTool):
        return steps.masked_schemas(tool)
    given = definition_of(tool)
    if (hidden := steps.masked_schemas(given)) is given:
        return tool
    definition, extras = hidden[0].get("function", hidden[0]), hidden[1]
    changes = {"description": definition.get("description", ""), "extras": extras}
    if "parameters" in definition:
        changes["args_schema"] = definition["parameters"]
    if "format" in definition:  # a custom tool's grammar
        changes["metadata"] = {**tool.metadata, "format": definition["format"]}
    return tool.model_copy(update=changes)


def _output_tools_of(response_format: Any, has_checks: bool) -> dict[str, Any]:
    """The tools by which the agent may take its structured output, each with its schema's spec."""
    if response_format is None or isinstance(response_format, ProviderStrategy):
        return {}
    if not isinstance(response_format, ToolStrategy):
        response_format = ToolStrategy(_schema_of(response_format))
        schemas = (spec.schema for spec in response_format.schema_specs)
        if has_checks and any(
            isinstance(schema, dict) and "title" not in schema for schema in schemas
        ):
            raise ConfigurationError(
                'Give the schema in response_format a "title". Without one its tool has a random '
                "name, and the final answer would be taken for a step."
            )
    return {spec.name: spec for spec in response_format.schema_specs}


def _schema_of(response_format: Any) -> Any:
    is_strategy = isinstance(response_format, (AutoStrategy, ProviderStrategy, ToolStrategy))
    return response_format.schema if is_strategy else response_format


def _result_of(call: Any, text: str) -> ToolMessage:
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"])


# Errors


class _Interrupted(Paused):
    """Carries LangGraph's interrupt through the loop, where no option may take it for an error."""


@contextlib.contextmanager
def _errors_translated() -> Iterator[None]:
    try:
        yield
    except _Interrupted as pause:
        assert pause.__cause__ is not None
        raise pause.__cause__ from None
    except _OwnError as error:
        if not isinstance(error, ModelError):
            error.__class__ = _never_retried(type(error))  # type: ignore[arg-type]
        raise


@functools.cache
def _never_retried(kind: Any) -> Any:
    """`ModelRetryMiddleware` repeats any error but a `ModelError`, and answers with its text."""

    def reduce(error: _OwnError) -> tuple[Any, ...]:
        rebuild, (_, args), state = _OwnError.__reduce__(error)
        return rebuild, (kind, args), state  # pickle could not find this class by its name

    return type(
        kind.__name__, (kind, ModelError), {"__module__": kind.__module__, "__reduce__": reduce}
    )


# Streams


class _StreamedCalls(BaseCallbackHandler):  # type: ignore[misc]
    """Notes the arguments of calls as they arrive, since LangChain completes broken JSON."""

    run_inline = True

    def __init__(self) -> None:
        self._pieces: dict[object, list[str]] = {}
        self._pieces_by_id: dict[str, list[str]] = {}

    def on_llm_new_token(
        self, token: object, *, chunk: object = None, run_id: object, **_: object
    ) -> None:
        for piece in field(chunk, "message", "tool_call_chunks") or ():
            place = run_id, piece["index"]
            # Some servers give every call the same index, or none.
            if piece["id"] and (place not in self._pieces or piece["id"] not in self._pieces_by_id):
                self._pieces[place] = self._pieces_by_id[piece["id"]] = []
            self._pieces.get(place, []).append(piece["args"] or "")

    def as_written(self, answer: AIMessage) -> AIMessage:
        """The answer, with its broken calls where they would be had it not been streamed."""
        if not self._pieces_by_id:
            return answer
        whole, broken = [], []
        for call in answer.tool_calls:
            written = "".join(self._pieces_by_id.get(call["id"], ()))
            if isinstance(parsed_arguments(written), dict):
                whole.append(call)
            else:
                broken.append({**call, "type": "invalid_tool_call", "args": written, "error": None})
        self._pieces_by_id.clear()
        if not broken:
            return answer
        return updated(
            answer, tool_calls=whole, invalid_tool_calls=[*answer.invalid_tool_calls, *broken]
        )


@contextlib.contextmanager
def _streams_held(manager: Any, step: _Step) -> Iterator[Any]:
    """Keep model calls in this block, a judge's too, out of the agent's streams.

    It gives a callback manager that reaches only those streams, or None if there are none. The tag
    tells a user's own callbacks that an attempt is not for showing.
    """
    streams = hold_graph_streams()
    config = var_child_runnable_config.get() or {}
    held = {**config, "tags": [*config.get("tags", ()), TAG_NOSTREAM]}
    callbacks: Any = config.get("callbacks")
    if streams and step.streamed_calls:
        held["callbacks"] = callbacks.copy()
        held["callbacks"].add_handler(step.streamed_calls)
    token = var_child_runnable_config.set(held)
    try:
        yield (
            manager(
                streams,
                parent_run_id=callbacks.parent_run_id,
                tags=list(callbacks.inheritable_tags),
                metadata={**callbacks.inheritable_metadata, **config.get("metadata", {})},
            )
            if streams
            else None
        )
    finally:
        var_child_runnable_config.reset(token)


def _as_chunk(message: AIMessage) -> ChatGenerationChunk:
    calls = [{**call, "args": json.dumps(call["args"])} for call in message.tool_calls]
    pieces = [
        {"name": call["name"], "args": call["args"], "id": call["id"], "index": index}
        for index, call in enumerate([*calls, *message.invalid_tool_calls])
    ]
    shared = ("content", "id", "name", "additional_kwargs", "response_metadata", "usage_metadata")
    chunk = AIMessageChunk(
        **{name: getattr(message, name) for name in shared},
        tool_call_chunks=pieces,
        chunk_position="last",
    )
    return ChatGenerationChunk(message=chunk)


def _as_result(message: AIMessage) -> LLMResult:
    return LLMResult(generations=[[ChatGeneration(message=message)]])
