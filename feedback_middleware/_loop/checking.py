"""Run validators through a call's executor, and give each a span and a verdict."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Protocol

from feedback_middleware._callables.callbacks import Callback
from feedback_middleware._checks.check import CheckSpec
from feedback_middleware._loop.executor import Executor
from feedback_middleware._loop.plan import ErrorRules, Plan
from feedback_middleware._support.objects import isolated
from feedback_middleware._types.failures import bad_fields_of
from feedback_middleware._types.records import AttemptHistory, Call, Phase
from feedback_middleware.exceptions import RetryableFailure
from feedback_middleware.telemetry._backends import logger
from feedback_middleware.telemetry._spans import CheckTrace, Log, Step

_SUBJECTS = {"input": "the input", "verify": "the result"}


class CheckedCall(Protocol):
    """What a validator may ask about the call that it checks."""

    plan: Plan

    @property
    def history(self) -> AttemptHistory: ...

    def call(self, phase: Phase) -> Call: ...


class _IsolatedCall:
    """The call as a shadow check sees it: whatever it edits is its own."""

    def __init__(self, subject: CheckedCall) -> None:
        self.plan, self.history, self._subject = subject.plan, subject.history, subject

    def call(self, phase: Phase) -> Call:
        call = self._subject.call(phase)
        arguments = MappingProxyType(isolated(dict(call.arguments)))
        return replace(call, arguments=arguments, raw_output=isolated(call.raw_output))


class CheckRunner:
    """The `CheckContext` of one value. It gives each check a span, and keeps the verdicts."""

    def __init__(
        self,
        executor: Executor,
        trace: CheckTrace,
        parent: Step,
        phase: Phase,
        subject: CheckedCall,
        errors: ErrorRules,
    ) -> None:
        self.executor, self._trace, self.parent = executor, trace, parent
        self._phase, self._subject, self._errors = phase, subject, errors
        self.run, self.replies, self.history = executor.call, executor.replies, subject.history
        self.share_reply = self.replies.refresh
        self.verdicts: dict[str, str] = {}
        self.bad_fields: dict[str, tuple[str, ...]] = {}

    def runs_as_tasks(self, group: Sequence[CheckSpec]) -> bool:
        return self.executor.is_async and len(group) > 1

    def call(self) -> Call:
        return self._subject.call(self._phase)

    def start(self, check: CheckSpec) -> Step:
        return self._trace.start_check(self.parent, self._phase, check.severity, check.name)

    def settle(self, step: Step, validator: Callback, returned: object) -> Awaitable[Any]:
        return self.executor.settle(step, validator.function, returned)

    def wait_for(self, tasks: Awaitable[Any]) -> Awaitable[Any]:
        return tasks

    def rejection_in(self, error: BaseException) -> RetryableFailure | None:
        return self._errors.rejection_in(error)

    def end(
        self,
        step: Step,
        check: CheckSpec,
        verdict: str | None,
        error: BaseException | None = None,
    ) -> None:
        self._trace.end_check(step, check.name, verdict, error)
        if verdict in ("pass", "shadow_pass"):
            # The input may be several values, and one that passes undoes no other's verdict.
            self.verdicts.setdefault(check.name, verdict)
        elif verdict is not None:
            self._note(check.name, verdict, error)

    def _note(self, name: str, verdict: str, error: BaseException | None) -> None:
        self.verdicts[name] = verdict
        if isinstance(error, RetryableFailure) and (fields := bad_fields_of(error)):
            mask = self.executor.mask  # a path may hold a key, and paths are stored
            self.bad_fields[name] = fields if mask is None else tuple(map(mask.hide, fields))
        if logger.isEnabledFor(logging.INFO):
            subject = _SUBJECTS.get(self._phase) or f"attempt {len(self.history) + 1}"
            log = Log(self._subject.plan.telemetry, self.parent, self.executor.mask)
            log.verdict(name, verdict, subject, error)

    @contextlib.contextmanager
    def in_shadow(self) -> Iterator[CheckRunner]:
        with self.executor.in_shadow() as (executor, ledger):
            parts = (
                self._trace,
                self.parent,
                self._phase,
                _IsolatedCall(self._subject),
                self._errors,
            )
            runner = CheckRunner(executor, *parts)
            runner.verdicts, runner.bad_fields = self.verdicts, self.bad_fields
            yield runner
            self._trace.count_shadow_usage(ledger)
