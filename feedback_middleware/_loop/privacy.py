"""Keep a private policy's findings out of what the caller gets beside the answer.

`ThinkingFilter` removes personal data and secrets from a model's thinking. `Redactor` removes them
from exception messages and from rules. Applications log and store those, and another check's
message may quote the answer.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any

from feedback_middleware._checks.check import CheckSpec, built_ins_in, members_of, redact
from feedback_middleware._context.masking import ContentPolicy, Locator
from feedback_middleware._loop.executor import Executor
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.state import CallState
from feedback_middleware._strategies.rejections import feedback_of
from feedback_middleware._types.failures import chain_of
from feedback_middleware.adapters._api import (
    Thought,
    find_owner,
    thinking_in,
    tool_calls_of,
    tool_events_in,
    with_thinking,
    without_signed_thinking,
)
from feedback_middleware.exceptions import FeedbackError, RetryableFailure, TerminalFailure
from feedback_middleware.telemetry._spans import Step

_OURS = (RetryableFailure, TerminalFailure)
_WITHHELD = "[withheld]"
# A value that we, or Pydantic, have quoted in part. No rule knows a finding that is cut in two.
_CUT_QUOTE = re.compile(
    r'"(?:[^"\\\n]|\\.){0,400}… \[[0-9,]+ characters in all\]"?'
    r"|(?<=input_value=)[^\n]{0,60}\.\.\.[^\n]{0,60}(?=, input_type=)"
)


def policies_in(checks: Sequence[CheckSpec]) -> list[ContentPolicy]:
    return [check for check in built_ins_in(checks) if isinstance(check, ContentPolicy)]


class ThinkingFilter:
    """A finding in thinking is redacted, which needs no retry.

    Claude's signed thinking cannot be changed, so it is left out. Beside a tool call, signed
    thinking stays as it is: the provider needs it back with the tool's result.
    """

    def __init__(self, state: CallState, executor: Executor) -> None:
        self._state, self._executor = state, executor
        private = members_of(check for check in state.plan.checks if check.is_private)
        binding = policies_in([check for check in private if check.severity != "shadow"])
        #: Those whose findings the caller must not get.
        self.policies = [policy for policy in binding if policy.is_private]

    async def redacted(self, step: Step, response: object) -> Any:
        """The response, or a copy if its thinking has a finding."""
        if type(response) is list and any(map(find_owner, response)):  # each is a whole answer
            answers = [await self.redacted(step, each) for each in response]
            return response if all(map(operator.is_, answers, response)) else answers
        [cleared] = await self._cleared(step, [response], response, are_chunks=False)
        return cleared

    async def redacted_chunks(self, step: Step, chunks: Sequence[Any], whole: object) -> list[Any]:
        """The same for chunks, which are a part of the answer `whole`."""
        return await self._cleared(step, chunks, whole, are_chunks=True)

    async def has_signed_finding(self, step: Step, chunks: Sequence[Any]) -> bool:
        return any(thought.is_signed for thought in await self._changes(step, chunks))

    async def _cleared(
        self, step: Step, parts: Sequence[Any], whole: object, *, are_chunks: bool
    ) -> list[Any]:
        changes = await self._changes(step, parts)
        if any(thought.is_signed for thought in changes):
            if _calls_a_tool(whole):
                changes = [thought for thought in changes if not thought.is_signed]
            else:
                parts = without_signed_thinking(parts, are_chunks=are_chunks)
                changes = await self._changes(step, parts)
        return await self._changed(parts, changes)

    async def _changes(self, step: Step, parts: Sequence[Any]) -> list[Thought]:
        """The thoughts that have a finding, redacted."""
        if not self.policies:
            return []
        executor, changes = self._executor, []
        for thought in await executor.off_the_loop(parts, lambda: thinking_in(parts)):
            text = thought.text
            for policy in self.policies:
                locate = executor.call(step, policy.locator, (self._state.call(),))
                text = await executor.run_ours(step, _redacted(locate, text))
            if text != thought.text:
                changes.append(thought._replace(text=text))
        return changes

    async def _changed(self, parts: Sequence[Any], changes: list[Thought]) -> list[Any]:
        if not changes:
            return list(parts)
        return await self._executor.off_the_loop(parts, lambda: with_thinking(parts, changes))


def _calls_a_tool(answer: object) -> bool:
    if type(answer) is not list:
        return bool(tool_calls_of(answer))
    # Its blocks are OpenAI's items, or what stands in a message of Claude's or Gemini's.
    messages = [{"role": "assistant", name: answer} for name in ("content", "parts")]
    return any(tool_events_in([*answer, *messages]))


async def _redacted(locate: Locator, text: str) -> str:
    pieces, position = [], 0
    for _, start, end in await locate(text, ""):
        pieces += [text[position:start], "[REDACTED]"]
        position = end
    return "".join([*pieces, text[position:]])


class Redactor:
    def __init__(self, plan: Plan, executor: Executor, step: Step) -> None:
        self._plan, self._executor, self._step = plan, executor, step
        private = (check for check in plan.members if check.is_private or check.masks)
        self._private = [check for check in private if check.severity != "shadow"]

    async def rules(self) -> dict[str, str]:
        """For the call's result. A check that is made for one call may name values in its rule."""
        rules = dict(self._plan.rules)
        if self._private:
            fixed = {"placeholders", *(check.name for check in self._private if not check.children)}
            for name in rules.keys() - fixed:
                rules[name] = await self._shown(rules[name])
        return rules

    async def redact_errors(self, failures: Iterable[BaseException | None]) -> None:
        """Remove private findings from these failures, and from those that they came from."""
        if not self._private:
            return
        errors = {id(error): error for failure in failures for error in chain_of(failure)}
        for error in errors.values():
            if not isinstance(error, _OURS):
                continue
            if (text := await self._shown(str(error))) != str(error):
                error.message, error.args = text, (text,)
            # Someone else's error cannot be rewritten, and a traceback would print it.
            if await self._prints_a_finding(error.__cause__):
                error.__cause__ = None
            if await self._prints_a_finding(error.__context__):
                error.__context__ = None

    async def stand_in_for(self, error: BaseException) -> BaseException:
        """What a hook may log of this error. The loop still needs the error itself as it is."""
        if not self._private:
            return error
        if isinstance(error, RetryableFailure):
            message, feedback = await self._shown(str(error)), await self._shown(feedback_of(error))
            return RetryableFailure(message, feedback=feedback, score=error.score)
        if any([await self._shown(str(link)) != str(link) for link in chain_of(error)]):
            return FeedbackError(f"{type(error).__name__}: {await self._shown(str(error))}")
        return error

    async def _prints_a_finding(self, error: BaseException | None) -> bool:
        """Whether this is someone else's error, and its traceback would show a finding."""
        if isinstance(error, _OURS):
            return False
        others = [str(link) for link in chain_of(error) if not isinstance(link, _OURS)]
        return any([await self._shown(text) != text for text in others])

    async def _shown(self, text: str) -> str:
        mask = self._executor.mask
        text = _CUT_QUOTE.sub(_WITHHELD, mask.hide(text) if mask else text)
        try:
            return str(await self._executor.run_ours(self._step, redact(self._private, text)))
        except Exception:
            return _WITHHELD
