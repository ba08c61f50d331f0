"""`FeedbackModel`, which runs the loop around each request to a Pydantic AI model.

It is a model and not a capability, because `wrap_model_request` may call its handler only once.
Each attempt is made by the functions with which the agent itself asks a model, so deadlines, paused
turns and background jobs are the framework's work. A stream is read to its end, and the answer that
passes is then played back. Its usage is that of all attempts.
"""

# ruff: noqa: E402
from __future__ import annotations

import contextlib
import copy
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from feedback_middleware._support.runtime import import_extra
from feedback_middleware._types.steps import AgentStep
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.frameworks._callers import callers_in, callers_variable
from feedback_middleware.frameworks._steps import CheckedSteps

import_extra("pydantic_ai", "pydantic-ai", "FeedbackModel")

from pydantic_ai import RunContext
from pydantic_ai._agent_graph import model_request, model_request_stream
from pydantic_ai._run_context import get_current_run_context
from pydantic_ai.capabilities import ImageGeneration, ModelFallback, WrapperCapability, XSearch
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models._continuation import billed_beyond, resumed_response
from pydantic_ai.models.fallback import FallbackModel, _stamp_replace_previous
from pydantic_ai.models.instrumented import InstrumentedModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage, RunUsage

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from feedback_middleware._entry.options import Options

__all__ = ["FeedbackModel"]

#: The fields of a request's parameters that describe things to the model.
_SCHEMAS = (
    "function_tools",
    "native_tools",
    "output_tools",
    "output_object",
    "deferred_capabilities",
)


class FeedbackModel(WrapperModel):  # type: ignore[misc]
    """A model whose answers are checked before the agent acts on them.

    Args:
        wrapped: Any of Pydantic AI's models, or its name.
        options: Those of `with_feedback`. docs/frameworks.md lists the few that are refused.
    """

    def __init__(self, wrapped: Model | str, **options: Unpack[Options]) -> None:
        self._steps = CheckedSteps("FeedbackModel", options)
        super().__init__(wrapped)
        prefix = wrapped.partition(":")[0] if isinstance(wrapped, str) else None
        names = [model for model in self._steps.stronger_models if isinstance(model, str)]
        self._named = {name: self._on_own_provider(name, prefix) for name in names}
        #: The ids of the runs that are known not to be `run_stream`, which ends at the first text.
        self._whole_runs: set[str] = set()

    def _on_own_provider(self, given: str, own_prefix: str | None) -> Model:
        own = self.wrapped
        prefix, colon, name = given.partition(":")
        is_here = not isinstance(own, (WrapperModel, FallbackModel)) and own.provider is not None
        if not (colon and _is_provider(prefix)):
            name = given
        elif prefix not in (own_prefix, own.system):
            is_here = False
        if not is_here:
            raise self._steps.unknown_provider(given, f"infer_model({given!r})")
        return type(own)(name, provider=own.provider, settings=own.settings)

    @contextlib.asynccontextmanager
    async def _run_scope(self) -> AsyncIterator[None]:
        """The agent enters this before it opens the run's span, or asks any model."""
        context = callers_variable("pydantic_ai.agent", "run_ctx")
        if context is not None:
            self._refuse_leaks(context)
            if all(f.f_code.co_name != "run_stream" for f in callers_in("pydantic_ai.agent")):
                self._whole_runs.add(context.run_id)
        try:
            async with self.wrapped._run_scope():
                yield
        finally:
            if context is not None:
                self._whole_runs.discard(context.run_id)

    def _start_request_deadline(self, model_settings: object, *, stream: bool) -> None:
        """Each attempt has a deadline of its own, as each model of a `FallbackModel` has."""

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = ModelRequestContext(
            model=self.wrapped,
            messages=messages,
            model_settings=model_settings,
            model_request_parameters=model_request_parameters,
        )
        step = _Step(self._steps, request, get_current_run_context(), self._named)
        return await self._checked(step)

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        request = ModelRequestContext(
            model=self.wrapped,
            messages=messages,
            model_settings=model_settings,
            model_request_parameters=model_request_parameters,
            streaming=True,
        )
        ends_at_text = run_context is not None and run_context.run_id not in self._whole_runs
        step = _Step(self._steps, request, run_context, self._named, ends_at_text=ends_at_text)
        response = await self._checked(step)
        yield CompletedStreamedResponse(
            response, model_request_parameters=step.resolved, replay_events=True
        )

    async def count_tokens(self, *args: object, **kwargs: object) -> Any:
        self._refuse_unguarded("count_tokens_before_request")
        return await super().count_tokens(*args, **kwargs)

    async def compact_messages(self, *args: object, **kwargs: object) -> Any:
        self._refuse_unguarded("the provider's compaction")
        return await super().compact_messages(*args, **kwargs)

    async def batch_encode(self, request: object) -> Any:
        raise ConfigurationError(
            f"{self._steps.name} cannot check the answers of a provider's batch. Make plain "
            f"requests, or give the batch the model that it wraps."
        )

    def _refuse_unguarded(self, feature: str) -> None:
        if self._steps.guards_input:
            raise ConfigurationError(
                f"{self._steps.name} has an input policy, and {feature} would send the messages "
                f"to the provider without it. Turn that off."
            )

    def _refuse_leaks(self, context: RunContext) -> None:
        steps = self._steps
        fallbacks = [c for c in context.capabilities.values() if isinstance(c, ModelFallback)]
        models = [context.model, *(model for fallback in fallbacks for model in fallback.models)]
        outside = [each for model in models for each in _models_outside(model)]
        is_recorded = context.trace_include_content or any(map(_records_content, outside))
        if steps.hides_values and is_recorded:
            raise steps.leak(
                "Pydantic AI's spans",
                "Instrument the agent with InstrumentationSettings(include_content=False).",
            )
        has_bare_model = not all(isinstance(m, (WrapperModel, FallbackModel)) for m in outside)
        if steps.keeps_values and has_bare_model:
            raise steps.leak(
                "a fallback model",
                "Wrap them together: FeedbackModel(FallbackModel(first, second), ...).",
            )
        if steps.masks_values:
            for capability in context.capabilities.values():
                _refuse_bare_sub_agent(capability, steps)

    async def _checked(self, step: _Step) -> ModelResponse:
        request, steps = step.request, self._steps
        settings = {**(self.settings or {}), **(request.model_settings or {})}
        if settings.get("openai_conversation_id"):
            raise steps.server_held("openai_conversation_id")
        steps.refuse_conversation_in(settings.get("extra_body"))
        if (previous := settings.get("openai_previous_response_id")) == "auto":
            steps.refuse_chaining("openai_previous_response_id")
        if steps.keeps_values and step.context.agent is not None:
            self._refuse_leaks(step.context)  # a capability may have chosen this model in mid-run
        parameters = request.model_request_parameters
        passed = await steps.arun(
            AgentStep(step.attempt, step.finals),
            messages=list(request.messages),
            instructions=step.instructions,
            model=step.model_name,
            tools=[*parameters.function_tools, *parameters.output_tools],
            output_tools=[tool.name for tool in parameters.output_tools],
            temperature=settings.get("temperature"),
            previous_response_id=None if previous == "auto" else previous,
        )
        if isinstance(passed, str):
            passed = ModelResponse([TextPart(passed)], model_name=step.model_name)
        if not isinstance(passed, ModelResponse):
            raise steps.unusable(passed, "a ModelResponse")
        return step.finish(passed)


class _Step:
    """Makes the attempts of one request, and keeps their answers."""

    def __init__(
        self,
        steps: CheckedSteps,
        request: ModelRequestContext,
        context: RunContext | None,
        named: dict[str, Model],
        *,
        ends_at_text: bool = False,
    ) -> None:
        self._steps, self.request = steps, request
        self._named, self._ends_at_text = named, ends_at_text
        self.context = context or RunContext(deps=None, model=request.model, usage=RunUsage())
        self.model_name = request.model.model_name
        #: The parameters as the model has settled them. They tell which part is the output.
        self.resolved = request.model_request_parameters
        self._parts = self.resolved.instruction_parts or []
        self.instructions = [part.content for part in self._parts]
        self._answers: list[ModelResponse] = []
        self._broken_off: list[RequestUsage] = []

    async def attempt(self, messages: Any, instructions: Any, model: Any, **_: object) -> Any:
        parameters = self.request.model_request_parameters
        if instructions != self.instructions:
            pairs = zip(self._parts, instructions, strict=True)
            parts = [replace(part, content=content) for part, content in pairs]
            parameters = replace(parameters, instruction_parts=parts)
        if self._steps.has_masked():
            parameters = _with_masked_schemas(parameters, self._steps)
        if resumed_response(self.request.messages):  # feedback starts a paused turn again
            messages = [m for m in messages if m.state != "suspended" or m is messages[-1]]
        if model is self.model_name:
            model = self.request.model
        else:
            model = self._named[model] if isinstance(model, str) else model
            messages = model.prepare_messages(messages, parameters)
        if self._steps.has_masked():
            _refuse_masked_settings(model, self.request.model_settings, self._steps)
        sent = replace(
            self.request, model=model, messages=messages, model_request_parameters=parameters
        )
        if sent.streaming:
            answer = await self._read_stream(sent)
        else:
            answer = await model_request(
                model, request_context=sent, run_context=self.context, on_progress=lambda _: None
            )
        self._answers.append(billed_beyond(answer, resumed_response(messages)))
        return self._answers[-1]

    async def _read_stream(self, sent: ModelRequestContext) -> ModelResponse:
        own = None
        opening = model_request_stream(sent.model, request_context=sent, run_context=self.context)
        async with opening as stream:
            async for _ in stream:
                own = stream._current_sub or own
        answer = stream.get()
        if own is not None:
            self.resolved = own.model_request_parameters
        # Where a stream of Chat Completions gives no ending, the framework makes one up.
        has_ending = answer.finish_reason and getattr(own, "_has_finish_reason", True)
        is_from_server = answer.provider_url and answer.state == "complete"
        if has_ending or not is_from_server or "finish_reason" in (answer.provider_details or {}):
            return answer
        self._broken_off.append(answer.usage)
        return replace(answer, state="incomplete")

    def finals(self, answer: object) -> list[Any]:
        if not isinstance(answer, ModelResponse):
            return [answer]
        if answer.tool_calls and not self._ends_despite_calls(answer):
            return []
        returned = _with_returned_text(answer)
        # `stream_text` gives all of the text, and `get_output` only that part.
        return [answer, returned] if self._ends_at_text else [returned]

    def _ends_despite_calls(self, answer: ModelResponse) -> bool:
        tools = self.resolved.tool_defs
        called = [tools[call.tool_name] for call in answer.tool_calls if call.tool_name in tools]
        if not answer.text or any(tool.defer for tool in called):
            return False
        if self._ends_at_text and self.resolved.allow_text_output:
            return True
        is_early = getattr(self.context.agent, "end_strategy", None) == "early"
        is_structured = self.request.model_request_parameters.output_object is not None
        has_output_call = any(tool.kind == "output" for tool in called)
        return is_early and is_structured and not has_output_call and "{" in answer.text

    def finish(self, passed: ModelResponse) -> ModelResponse:
        """The response that the agent gets, with the usage of all attempts."""
        answers = self._answers
        if any(passed.usage is usage for usage in self._broken_off):
            passed = replace(passed, state="complete")  # as it came
        if len(answers) != 1 or passed.usage is not answers[0].usage:
            # As `failed_attempts` they would be missing from run_stream's usage and from spans.
            usage = sum(map(_priced_usage, answers), RequestUsage())
            inner = [failed for answer in answers for failed in answer.failed_attempts or ()]
            passed = replace(passed, usage=usage, failed_attempts=inner or None)
        if resumed_response(self.request.messages):
            _stamp_replace_previous(passed)  # it holds the whole turn, so nothing is put before it
        return passed


def _with_masked_schemas(
    parameters: ModelRequestParameters, steps: CheckedSteps
) -> ModelRequestParameters:
    changes = steps.masked_fields(parameters, _SCHEMAS)
    template = steps.masked_schemas({"description": parameters.prompted_output_template})
    return replace(parameters, prompted_output_template=template["description"], **changes)


def _refuse_masked_settings(model: Model, given: ModelSettings | None, steps: CheckedSteps) -> None:
    for asked in _models_outside(model):
        settings = {**(getattr(asked, "settings", None) or {}), **(given or {})}
        prediction = {"prediction": settings.get("openai_prediction")}
        steps.refuse_masked_in(settings.get("extra_body"), prediction)


def _refuse_bare_sub_agent(capability: object, steps: CheckedSteps) -> None:
    """It gets the arguments of the capability's tool, which have the real values."""
    while isinstance(capability, WrapperCapability):
        capability = capability.wrapped
    if not isinstance(capability, (ImageGeneration, XSearch)):
        return
    if getattr(capability, "fallback_image_model", None) is not None:
        raise steps.leak(
            "the fallback_image_model of ImageGeneration",
            "Give it fallback_subagent_model=FeedbackModel(..., input_validators=[...]) instead.",
        )
    model = capability.fallback_subagent_model
    theirs = model._steps.input_checks if isinstance(model, FeedbackModel) else ()
    if model is not None and (missing := steps.policies_missing_from(theirs)):
        raise steps.leak(
            f"the sub-agent of {type(capability).__name__}",
            f"Give it fallback_subagent_model=FeedbackModel(..., input_validators=[...]), with the "
            f"same policies. It lacks {', '.join(missing)}.",
        )


def _with_returned_text(answer: ModelResponse) -> ModelResponse:
    """The agent returns only the text that follows the last hosted tool, joined with no gaps."""
    runs: list[list[Any]] = [[]]
    for part in answer.parts:
        if part.part_kind == "builtin-tool-call":
            runs.append([])
        elif part.part_kind == "text" and part.content:
            runs[-1].append(part)
    kept = next((run for run in reversed(runs) if run), None)
    if kept is None or (text := "".join(part.content for part in kept)) == answer.text:
        return answer
    last = kept[-1]
    others = (part for part in answer.parts if part.part_kind != "text" or part is last)
    parts = [replace(part, content=text) if part is last else part for part in others]
    return answer if any(p.part_kind == "speech" for p in parts) else replace(answer, parts=parts)


def _models_outside(model: object) -> Iterator[object]:
    """This model and those within it, as far as they get requests that no wrapper has seen."""
    if isinstance(model, FeedbackModel):
        return
    yield model
    if isinstance(model, FallbackModel):
        for inner in model.models:
            yield from _models_outside(inner)
    elif isinstance(model, WrapperModel):
        yield from _models_outside(model.wrapped)


def _records_content(model: object) -> bool:
    return isinstance(model, InstrumentedModel) and model.instrumentation_settings.include_content


def _is_provider(prefix: str) -> bool:
    """A name may have a colon of its own, as in "llama3:70b"."""
    try:
        infer_provider_class(prefix)
    except ImportError:
        return True
    except ValueError:
        return False
    return True


def _priced_usage(answer: ModelResponse) -> RequestUsage:
    """Each attempt has its own price, as its model may differ and a long request may cost more."""
    usage = copy.copy(answer.usage)
    if usage.cost is None:
        with contextlib.suppress(LookupError, ValueError):  # the model has no list price
            usage.cost = answer.cost().total_price
    return usage
