"""Refuse a LangChain agent in which private values would leave by another way than its model.

An input policy guards the requests that pass through `FeedbackMiddleware`. Several of LangChain's
own middlewares ask a model beside those.
"""

from __future__ import annotations

from typing import Any

from feedback_middleware._checks.check import members_of
from feedback_middleware._entry.decorator import CheckedFunction, CheckedMethod
from feedback_middleware.frameworks._steps import CheckedSteps

_GUARDED = 'with_feedback(input_validators=[pii(action="mask")])'
#: These ask a model that no policy can be put in front of.
_UNGUARDABLE = {
    "LLMToolEmulator",
    "OpenAIAutoModeMiddleware",
    "OpenAIModelRouterMiddleware",
    "OpenAIModerationMiddleware",
}


def refuse_leaks(steps: CheckedSteps, ours: object, listed: list[Any]) -> None:
    """For the time when the agent is made."""
    for position, other in enumerate(listed):
        if remedy := _remedy_for(other, is_before_ours=position < listed.index(ours)):
            raise steps.leak(f"the model of {type(other).__name__}", remedy)


def _remedy_for(other: Any, *, is_before_ours: bool) -> str | None:
    """None if this middleware sends nothing that our policy has not seen."""
    kinds = {kind.__name__ for kind in type(other).mro() if kind.__module__.startswith("langchain")}
    if "SummarizationMiddleware" in kinds and not _is_guarded(other.summarizer):
        return (
            f"Give it summarizer={_GUARDED}(summarise), where summarise(messages) asks the model "
            f"and returns the text."
        )
    if kinds & {"AutoModeMiddleware", "ModelRouterMiddleware"} and not _is_guarded(
        other.classifier
    ):
        return f"Give it classifier=RunnableLambda({_GUARDED}(classify))."
    if kinds & _UNGUARDABLE:
        return "Leave it out."
    is_counted_by_model = (
        "ContextEditingMiddleware" in kinds
        and other.token_count_method != "approximate"
        and other.token_counter is None
    )
    if is_before_ours and (is_counted_by_model or "LLMToolSelectorMiddleware" in kinds):
        name = type(other).__name__
        return f"List it after ours: middleware=[FeedbackMiddleware(...), {name}(...)]."
    return None


def _is_guarded(runnable: object) -> bool:
    """Whether it runs only functions that have a private policy on their own input."""
    given = (getattr(runnable, name, None) for name in ("func", "afunc"))
    functions = [function for function in given if function is not None]
    return bool(functions) and all(map(_has_private_policy, functions))


def _has_private_policy(function: Any) -> bool:
    if not isinstance(function, (CheckedFunction, CheckedMethod)):
        return False
    calls: Any = function._self_wrapper
    checks = members_of(calls.plan.input_checks)
    return any(check.is_private and check.severity != "shadow" for check in checks)
