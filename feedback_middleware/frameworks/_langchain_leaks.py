"""Refuse a LangChain agent in which private values would leave by another way than its model.

An input policy guards the requests that pass through `FeedbackMiddleware`. Several of LangChain's
own middlewares ask a model beside those.
"""

from __future__ import annotations

from typing import Any

from feedback_middleware._entry.decorator import CheckedFunction, CheckedMethod
from feedback_middleware.frameworks._steps import CheckedSteps

_GUARDED = "with_feedback(input_validators=[...])"
_COUNTING_LOCALLY = ("langchain_core.", "langchain_openai.")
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
        if remedy := _remedy_for(other, steps, is_before_ours=position < listed.index(ours)):
            raise steps.leak(f"the model of {type(other).__name__}", remedy)


def _remedy_for(other: Any, steps: CheckedSteps, *, is_before_ours: bool) -> str | None:
    """None if this middleware sends nothing that our policy has not seen."""
    kinds = _kinds_of(other)
    if "SummarizationMiddleware" in kinds:
        if missing := _missing_policies(other.summarizer, steps):
            return (
                f"Give it summarizer={_GUARDED}(summarise), with the same policies, where "
                f"summarise(messages) asks the model and returns the text. It lacks {missing}."
            )
        if _asks_a_server(other.token_counter):
            return "Leave out token_counter=, which sends the messages to be counted."
    is_classifying = kinds & {"AutoModeMiddleware", "ModelRouterMiddleware"}
    if is_classifying and (missing := _missing_policies(other.classifier, steps)):
        return (
            f"Give it classifier=RunnableLambda({_GUARDED}(classify)), with the same policies. "
            f"It lacks {missing}."
        )
    if kinds & _UNGUARDABLE:
        return "Leave it out."
    is_embedding = "EmbeddingToolRetriever" in _kinds_of(getattr(other, "retriever", None))
    if is_embedding and steps.masks_values:  # the query is unmasked, as any tool's argument is
        return "Leave out retriever=, so that it searches by keywords in this process."
    adds_tools = "ToolSearchMiddleware" in kinds and other._lookup is not None
    is_describing = adds_tools and other.loading in ("bind", "native")  # else only in its results
    if is_describing and steps.masks_values and not is_before_ours:
        return (
            "List it before ours, so that the tools which it adds are masked: "
            "middleware=[ToolSearchMiddleware(...), FeedbackMiddleware(...)]."
        )
    if _is_dynamic_prompt(other) and steps.masks_values and not is_before_ours:
        return (
            "List it before ours, so that its prompt is masked: "
            f"middleware=[{type(other).__name__}, FeedbackMiddleware(...)]."
        )
    is_counting = "ContextEditingMiddleware" in kinds and _counts_by_model(other)
    if is_before_ours and (is_counting or "LLMToolSelectorMiddleware" in kinds):
        name = type(other).__name__
        return f"List it after ours: middleware=[FeedbackMiddleware(...), {name}(...)]."
    return None


def _kinds_of(value: object) -> set[str]:
    return {kind.__name__ for kind in type(value).mro() if kind.__module__.startswith("langchain")}


def _is_dynamic_prompt(middleware: Any) -> bool:
    """`@dynamic_prompt` makes a class for each function, and only its method tells of that."""
    return getattr(middleware.awrap_model_call, "__qualname__", "").startswith("dynamic_prompt.")


def _counts_by_model(editing: Any) -> bool:
    if editing.token_counter is None:
        return bool(editing.token_count_method != "approximate")
    return _asks_a_server(editing.token_counter)


def _asks_a_server(counter: object) -> bool:
    """A model's own method may, unless it is one of those known to count in this process."""
    is_a_models = "BaseLanguageModel" in _kinds_of(getattr(counter, "__self__", None))
    return is_a_models and not counter.__module__.startswith(_COUNTING_LOCALLY)


def _missing_policies(runnable: object, steps: CheckedSteps) -> str:
    """The names of our private policies that a function which it runs does not have."""
    given = (getattr(runnable, name, None) for name in ("func", "afunc"))
    functions = [function for function in given if function is not None] or [runnable]
    missing: set[str] = set()
    for function in functions:
        missing.update(steps.policies_missing_from(_input_checks_of(function)))
    return ", ".join(sorted(missing))


def _input_checks_of(function: Any) -> Any:
    if not isinstance(function, (CheckedFunction, CheckedMethod)):
        return ()
    calls: Any = function._self_wrapper
    return calls.plan.input_checks
