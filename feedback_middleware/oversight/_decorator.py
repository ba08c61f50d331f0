"""`with_oversight`, and `human_review`, which is a validator built on it.

At decoration, the options become `Rules`, and the verifiers a `Plan`. Each call makes an
`ActionRun` and passes it to the gate. `.resume` enters the gate with a request from the store in
place of arguments.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from feedback_middleware._callables.arguments import WHOLE_CALL, Args, Binding, Invocation, Kwargs
from feedback_middleware._callables.callbacks import Callback, name_of
from feedback_middleware._callables.maybe_async import (
    drive,
    finish,
    is_async,
    layers_of,
    may_be_async,
    resolve,
)
from feedback_middleware._callables.wrapping import BoundWrapper, Decorated, Wrapper, unwrapped
from feedback_middleware._checks.check import Check, Validator, describe
from feedback_middleware._context.masking import mask_text, restore_text
from feedback_middleware._context.scope import current_scope
from feedback_middleware._entry.decorator import CheckedFunction, CheckedMethod
from feedback_middleware._entry.options import async_parts, make_plan
from feedback_middleware._loop.executor import Mode
from feedback_middleware._types.records import AttemptHistory, Call, Fixed
from feedback_middleware.exceptions import ActionRejected, ConfigurationError
from feedback_middleware.oversight import _gate
from feedback_middleware.oversight._approvers import QueueApprover
from feedback_middleware.oversight._origin import Origin
from feedback_middleware.oversight._records import Action, Risk
from feedback_middleware.oversight._state import ActionRun, Rules, make_rules
from feedback_middleware.oversight._store.store import Store
from feedback_middleware.telemetry._spans import ActionTelemetry
from feedback_middleware.validators._llm import text_under_review

if TYPE_CHECKING:
    from feedback_middleware._entry.signatures import OversightDecorator

Approver = QueueApprover | Callable[[Action], Any]

#: In `unreviewed`, the object whose method the action is.
_SELF = "self"


def with_oversight(
    *,
    risk: Risk | Callable[[Action], Any] = Risk.HIGH,
    approve_from: Risk = Risk.MEDIUM,
    approver: Approver | None = None,
    key: Callable[[Call], Any] | None = None,
    unreviewed: Iterable[str] = (),
    about: Mapping[str, Any] | Callable[[Call], Any] | None = None,
    audit: Store | None = None,
    omit_from_audit: Iterable[str] = (),
    idempotent: bool = False,
    verify: Iterable[Validator] = (),
    rollback: Callable[..., Any] | None = None,
    name: str | None = None,
    capture_content: bool | None = None,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
) -> OversightDecorator:
    """Assess a call's risk, get it approved, run it once, verify it, and record all of that.

    Args:
        risk: A `Risk`, or a function from the `Action` to one.
        approve_from: The lowest risk that needs approval.
        approver: `ConsoleApprover()`, `QueueApprover(store)`, or a function from the `Action` to
            a `Decision`.
        key: A function from the `Call` to a text or number. Calls with the same key are one
            action, which is asked about once and runs once. It needs a store.
        unreviewed: Names of arguments that are passed through, and never shown or stored, such
            as a framework's context. With "self", any object may resume a method's approval,
            and any function of the same `name` a closure's.
        about: A dict of plain data, or a function from the `Call` to one. The reviewer sees it,
            and it comes back as `Approval.about`.
        audit: A `Store` for the trail. If the intent cannot be recorded, the action does not run.
        omit_from_audit: Names of arguments that the reviewer sees but the trail does not keep.
        idempotent: Whether an enclosing `with_feedback` may retry after the action has run.
        verify: Validators of the result. One that crashes causes the rollback too, and then its
            own error comes out.
        rollback: Gets the result, and undoes the action, when verification fails.
        name: The action's name in the store and in telemetry. Functions that are given the same
            name are one action, and share its keys and approvals.
        capture_content: Put the verifiers' feedback into spans.
        tracer_provider: Used in place of OpenTelemetry's global one.
        meter_provider: Likewise, for metrics.
    """
    if isinstance(verify, str) or not isinstance(verify, Iterable):
        raise ConfigurationError("verify takes a list. Write verify=[my_validator].")
    verify = list(verify)
    if not [describe(validator) for validator in verify] and rollback is not None:
        raise ConfigurationError("rollback runs when verification fails. Add verify=[...].")
    rules = make_rules(
        unreviewed=unreviewed,
        key=key,
        risk=risk,
        approve_from=approve_from,
        about=about,
        approver=approver,
        audit=audit,
        omitted=omit_from_audit,
        idempotent=idempotent,
        rollback=rollback,
    )
    options = {
        "validators": verify,
        "name": name,
        "capture_content": capture_content,
        "tracer_provider": tracer_provider,
        "meter_provider": meter_provider,
    }
    return functools.partial(_decorate, rules, options)


def _decorate(rules: Rules, options: dict[str, Any], target: Any) -> Any:
    return OverseenFunction(target, OverseenCalls(target, rules, options))


class OverseenCalls(Decorated):
    def __init__(self, target: object, rules: Rules, options: dict[str, Any]) -> None:
        super().__init__(target)
        if self.function is _release or self.function is _release_later:
            rules = rules._replace(keeps_masks=True)
        self._rules, self._options = rules, options
        self._plan = make_plan(self.function, options, telemetry=ActionTelemetry)
        store = rules.queue.store if rules.queue else rules.audit if rules.key else None
        self._origin = Origin(
            self.function,
            self._plan.name,
            store,
            is_named=bool(options["name"]),
            is_for_any_object=_SELF in rules.unreviewed,
        )
        self._binding = Binding(self.function, WHOLE_CALL, self.has_receiver)
        self._method_binding = Binding(self.function, WHOLE_CALL, skip_first=True)
        self._is_async = is_async(self.function)
        self._refuse_what_cannot_work()

    def _refuse_what_cannot_work(self) -> None:
        name, rules, parameters = self._plan.name, self._rules, self._binding.parameters
        if not (inspect.isroutine(self.function) or isinstance(self.function, functools.partial)):
            raise ConfigurationError(
                f"{name} is an object, whose methods would go round the approval. Put "
                f"@with_oversight on the function itself, under a framework's own decorator."
            )
        if any(
            type(layer) in (CheckedFunction, CheckedMethod) for layer in layers_of(self.function)
        ):
            raise ConfigurationError(
                f"{name} retries, so one approval would run it several times. Put "
                f"@with_oversight on the action, and call that from the @with_feedback function."
            )
        is_lazy = (inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(test(layer) for layer in layers_of(self.function) for test in is_lazy):
            raise ConfigurationError(f"{name} is a generator, so it would run after its own audit.")
        for option, names in (("omit_from_audit", rules.omitted), ("unreviewed", rules.unreviewed)):
            arguments = [given for given in names if (option, given) != ("unreviewed", _SELF)]
            for unknown in (given for given in arguments if not parameters.accepts(given)):
                raise ConfigurationError(
                    f"{option} names `{unknown}`, but {name} takes {list(parameters.named)}."
                )
        for check in self._plan.members:
            assert check.callback is not None
            check.callback.refuse_arguments_of(parameters.named)
            if check.severity == "soft":
                raise ConfigurationError(f"verify cannot take soft({check.name}). Remove soft().")
        is_lambda = may_be_async(self.function)
        notify, rollback = (
            rules.queue and rules.queue._notify,
            None if is_lambda else rules.rollback,
        )
        callbacks = (rules.key, rules.risk, rules.about, rules.approver, notify, rollback)
        parts = [name_of(c.function) for c in callbacks if isinstance(c, Callback) and c.is_async]
        parts += [] if is_lambda else async_parts(self._plan)
        if parts and not self._is_async:
            raise ConfigurationError(f"{parts[0]} is async, but {name} is sync. Make them alike.")

    def decorate_again(self) -> Callable[[Any], Any]:
        return functools.partial(_decorate, self._rules, self._options)

    def call(
        self,
        function: Callable[..., Any],
        receiver: Any,
        args: Args,
        kwargs: Kwargs,
        gate: Callable[[ActionRun], Any] = _gate.oversee,
    ) -> Any:
        binding = self._binding if receiver is None else self._method_binding
        invocation = Invocation(binding, function, args, kwargs, receiver)
        if self._is_async:
            return self._awaiting(gate, invocation)
        return drive(gate(self._run(invocation, Mode.UNDECIDED)))

    async def _awaiting(self, gate: Callable[[ActionRun], Any], invocation: Invocation) -> Any:
        return await finish(gate(self._run(invocation, Mode.ASYNC)))

    def _run(self, invocation: Invocation, mode: Mode) -> ActionRun:
        return ActionRun(self._plan, self._rules, self._origin, invocation, mode)


class _HasResume:
    __slots__ = ()

    def resume(self, id: str, **unreviewed: object) -> Any:
        """Run the approved request with this `id`, once. Pass the `unreviewed` arguments again."""
        calls, function, receiver, _ = unwrapped(self, ())
        if calls.has_receiver and receiver is None:
            raise ConfigurationError("Resume a method on an instance: obj.method.resume(id).")
        gate = functools.partial(_gate.resume, id=id, unreviewed=unreviewed)
        return calls.call(function, receiver, (), {}, gate)


class OverseenMethod(_HasResume, BoundWrapper):
    pass


class OverseenFunction(_HasResume, Wrapper):
    __bound_function_wrapper__ = OverseenMethod


def human_review(
    approver: Approver, *, audit: Store | None = None, name: str = "human_review"
) -> Check:
    """The reviewer approves the model's text, edits it, or rejects it with feedback.

    Args:
        approver: Who is asked, as for `with_oversight`. A `QueueApprover` must wait.
        audit: A `Store` for the trail.
        name: The check's name, which the reviewer sees as the action's.
    """
    if isinstance(approver, QueueApprover) and not approver.wait:
        raise ConfigurationError(
            "human_review has nothing to resume, so it needs QueueApprover(wait=True). To go on "
            "later, put with_oversight on the function that uses the text."
        )
    return _HumanReview(approver, audit, name)


def _release(text: str) -> str:
    return text


async def _release_later(text: str) -> str:
    return text


class _HumanReview(Check):
    mandatory = True

    def __init__(self, approver: Approver, audit: Store | None, name: str) -> None:
        self.name = name
        notify = approver._notify if isinstance(approver, QueueApprover) else None
        self.is_async = notify.is_async if notify else is_async(approver)
        gate = with_oversight(approver=approver, audit=audit, idempotent=True, name=name)
        self._async_gate = gate(_release_later)
        self._sync_gate = None if self.is_async else gate(_release)

    async def check(self, output: object, history: AttemptHistory, call: Call) -> Fixed[str] | None:
        text = await mask_text(text_under_review(output, call))  # it goes into the store
        gate = (
            self._async_gate
            if self._sync_gate is None or current_scope().is_async
            else self._sync_gate
        )
        try:
            released = await resolve(gate(text))
        except ActionRejected as rejection:
            rejection.feedback = (rejection.metadata or {}).get("reason")
            raise
        if released == text:
            return None
        if not isinstance(output, str):
            raise ConfigurationError(
                f"The reviewer's edit is text, but the output is a {type(output).__name__}. Add "
                f"extract=adapters.text_of, or reject with a reason instead."
            )
        return Fixed(restore_text(released))
