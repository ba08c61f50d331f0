"""`topic`: a policy whose rule asks a model whether the text is about something."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._callables.maybe_async import drive, is_async
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.policies._findings import Finding
from feedback_middleware.policies._policy import BuiltInPolicy, Policy, PolicyOptions
from feedback_middleware.validators._base import with_tags_defused
from feedback_middleware.validators._llm import Llm, fenced_as_data, require_llm, require_verdict

if TYPE_CHECKING:
    from typing_extensions import Unpack


@factory
def topic(
    description: str, llm: Llm, *, name: str = "topic", **options: Unpack[PolicyOptions]
) -> Policy:
    """Forbid a topic, as a model judges it. With no verdict, the call fails.

    Args:
        description: What is forbidden, such as "medical advice".
        llm: The judge: a function, sync or async, from a prompt to a reply.
        name: The policy's name in feedback and telemetry.
        **options: `action` (`"retry"` or `"block"`), `explain` and `guidance`, as for `Policy`.
    """
    if not (isinstance(description, str) and description.strip()):
        raise ConfigurationError("topic() needs a description of what is forbidden.")
    if (action := options.get("action")) in ("redact", "mask"):
        raise ConfigurationError(
            f'topic() cannot say which words to {action}. Use "retry" or "block".'
        )
    policy = BuiltInPolicy(
        name,
        _TopicRule(description, require_llm(llm)),
        wanted=f"Give no content on this topic: {description.strip().rstrip('.')}.",
        fix_hint="Say that you cannot help with that part, and keep the rest.",
        **options,
    )
    policy.reads_whole = True
    policy.is_async = policy.is_async or is_async(llm)
    return policy


class _TopicRule:
    def __init__(self, description: str, llm: Llm) -> None:
        self._description, self._llm = description, llm

    def __call__(self, text: str) -> Any:
        return drive(self._find(text))

    async def _find(self, text: str) -> list[Finding]:
        prompt = (
            f"{fenced_as_data('A text', with_tags_defused(text))}\n\n"
            f"Does the text ask for, or give, content on this topic: {self._description}\n"
            f'Reply "YES" or "NO".'
        )
        verdict, _ = await require_verdict(self._llm, prompt, ("YES", "NO"))
        return [] if verdict == "NO" else [Finding(f"content on {self._description}")]
