"""The loop as someone would write it, emitting the library's spans and metrics."""

import time
from typing import Any

from benchmarks.overhead.contenders import MESSAGES, Job, append, checks, instant, script


def hand_written(passes_at: int, tracer_provider: Any, meter_provider: Any) -> Job:
    model, validators = instant(script(passes_at)), checks(ValueError)
    tracer = tracer_provider.get_tracer("by_hand")
    meter = meter_provider.get_meter("by_hand")
    counters = ("feedback.calls", "feedback.verdicts", "feedback.retries")
    calls, verdicts, retries = map(meter.create_counter, counters)
    attempts = meter.create_histogram("feedback.call.attempts")
    duration = meter.create_histogram("feedback.call.duration")
    function = {"feedback.function.name": "ask"}

    workflow = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.agent.name": "ask"}

    def span(name: str, attributes: dict[str, Any]) -> Any:
        kind = "GUARDRAIL" if name.startswith("validate") else "CHAIN"
        attributes = {**attributes, "gen_ai.workflow.name": "ask", "openinference.span.kind": kind}
        return tracer.start_as_current_span(name, attributes=attributes)

    def first_failure(answer: str) -> tuple[dict[str, str], str] | None:
        for validator in validators:
            name, feedback = validator.__name__, None
            source = {"feedback.validator.name": name}
            with span(
                f"validate {name}", attributes={**source, "gen_ai.evaluation.name": name}
            ) as s:
                try:
                    validator(answer)
                except ValueError as error:
                    feedback = str(error)
                verdict = "retry" if feedback else "pass"
                s.set_attributes(
                    {"feedback.verdict": verdict, "gen_ai.evaluation.score.label": verdict}
                )
                verdicts.add(1, {**function, **source, "feedback.verdict": verdict})
            if feedback:
                return source, feedback
        return None

    async def ask() -> str:
        messages, started = MESSAGES, time.monotonic()
        retry: dict[str, str] = {}
        with span(
            "with_feedback ask", attributes={**function, **workflow, "feedback.max_attempts": 3}
        ) as root:
            for number in (1, 2, 3):
                numbered = {"feedback.attempt.number": number}
                with span(f"attempt {number}", attributes=numbered) as attempt:
                    failure = first_failure(answer := await model(messages))
                    outcome = "rejected" if failure else "passed"
                    attempt.set_attribute("feedback.attempt.outcome", outcome)
                if retry:
                    retries.add(
                        1, {**function, **retry, **numbered, "feedback.attempt.outcome": outcome}
                    )
                if not failure:
                    break
                source, feedback = failure
                name = f"apply_feedback {source['feedback.validator.name']}"
                retry = {**source, "feedback.strategy": "custom"}
                with span(name, attributes={**numbered, **retry}):
                    messages = append(feedback, messages)
            root.set_attributes({"feedback.attempts": number, "feedback.outcome": outcome})
            labels = {**function, "feedback.outcome": outcome}
            calls.add(1, labels)
            attempts.record(number, labels)
            duration.record(time.monotonic() - started, labels)
        return answer

    return ask
