"""One job in each library: an instant model, three checks, and appended feedback."""

import itertools
import json
from collections.abc import Awaitable, Callable
from typing import Any

import agent_feedback
import instructor
import pydantic
import pydantic_ai
import tenacity
from openai.types.chat import ChatCompletion
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

import feedback_middleware
from feedback_middleware import RetryableFailure, with_feedback
from feedback_middleware.validators import contains, length

Job = Callable[[], Awaitable[Any]]
Messages = list[dict[str, str]]
MESSAGES = [{"role": "user", "content": "Name a colour."}]
GOOD, BAD = "blue", "Blue"
pydantic_ai.BANNER_ENABLED = False


def script(passes_at: int) -> list[str]:
    return [BAD] * (passes_at - 1) + [GOOD]


def instant(answers: list[Any]) -> Callable[..., Awaitable[Any]]:
    upcoming = itertools.cycle(answers)

    async def model(messages: Any, info: Any = None, **settings: Any) -> Any:
        return next(upcoming)

    return model


def checks(failure: Callable[[str], Exception]) -> list[Callable[[str], None]]:
    def is_present(answer: str) -> None:
        if not answer:
            raise failure("Answer.")

    def is_short(answer: str) -> None:
        if len(answer) > 20:
            raise failure("Be brief.")

    def is_lowercase(answer: str) -> None:
        if not answer.islower():
            raise failure("Use lowercase.")

    return [is_present, is_short, is_lowercase]


def append(feedback: str, messages: Messages) -> Messages:
    return [*messages, {"role": "user", "content": feedback}]


def decorator(passes_at: int, **options: Any) -> Job:
    options.setdefault("apply_feedback", append)
    decorate = with_feedback(validators=checks(RetryableFailure), name="ask", **options)
    ask = decorate(instant(script(passes_at)))
    return lambda: ask(MESSAGES)


def completion(text: str) -> ChatCompletion:
    message = {"role": "assistant", "content": text}
    choices = [{"index": 0, "finish_reason": "stop", "message": message}]
    usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
    return ChatCompletion(
        id="1",
        created=1,
        model="gpt-4o-mini",
        object="chat.completion",
        choices=choices,
        usage=usage,
    )


def on_a_response(passes_at: int) -> Job:
    """As users run it: the SDK's own object, built-in checks and the default strategy."""
    validators = [length(min=1), length(max=20), contains(GOOD, ignore_case=False)]
    answers = [*["Red.", "Green."][: passes_at - 1], GOOD]
    ask = with_feedback(validators=validators)(instant([completion(text) for text in answers]))

    async def job() -> str:
        return (await ask(MESSAGES)).choices[0].message.content

    return job


def runner(passes_at: int, library: Any) -> Job:
    model = instant(script(passes_at))
    validators = checks(lambda text: library.RetryableFailure(text, feedback=text))
    return lambda: library.arun(
        request=MESSAGES, invoke=model, validators=validators, apply_feedback=append
    )


def bare_tenacity(passes_at: int) -> Job:
    model, validators = instant(script(passes_at)), checks(ValueError)

    @tenacity.retry(stop=tenacity.stop_after_attempt(3))
    async def ask(messages: Messages) -> str:
        answer = await model(messages)
        try:
            for validator in validators:
                validator(answer)
        except ValueError as error:
            messages[:] = append(str(error), messages)
            raise
        return answer

    return lambda: ask(list(MESSAGES))


def with_instructor(passes_at: int) -> Job:
    validators = checks(ValueError)

    class Colour(pydantic.BaseModel):
        name: str

        def model_post_init(self, context: Any) -> None:
            for validator in validators:
                validator(self.name)

    model = instant([completion(json.dumps({"name": answer})) for answer in script(passes_at)])
    create = instructor.patch(create=model, mode=instructor.Mode.JSON)

    async def ask() -> str:
        return (await create(response_model=Colour, messages=list(MESSAGES), max_retries=3)).name

    return ask


def with_pydantic_ai(passes_at: int, **providers: Any) -> Job:
    answers, validators = instant(script(passes_at)), checks(pydantic_ai.ModelRetry)

    async def model(messages: Any, info: Any) -> pydantic_ai.ModelResponse:
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart(await answers(messages))])

    agent = pydantic_ai.Agent(FunctionModel(model), retries=2)
    if providers:
        agent.instrument = InstrumentationSettings(include_content=False, **providers)

    @agent.output_validator
    async def validate(answer: str) -> str:
        for validator in validators:
            validator(answer)
        return answer

    async def ask() -> str:
        return (await agent.run(MESSAGES[0]["content"])).output

    return ask


def without_telemetry(passes_at: int) -> dict[str, Job]:
    return {
        "agent_feedback.arun": runner(passes_at, agent_feedback),
        "with_feedback": decorator(passes_at),
        "with_feedback, adapters.auto": decorator(
            passes_at, apply_feedback=feedback_middleware.adapters.auto
        ),
        "with_feedback, adapters.auto, an OpenAI response": on_a_response(passes_at),
        "feedback_middleware.arun": runner(passes_at, feedback_middleware),
        "a bare tenacity decorator": bare_tenacity(passes_at),
        "Instructor": with_instructor(passes_at),
        "Pydantic AI": with_pydantic_ai(passes_at),
    }
