"""The options of `with_oversight` as `Rules`, and the state of one call as an `ActionRun`.

An `ActionRun` holds the call's journal, executor and trace. It runs callbacks and verifiers as the
loop does, and keeps the store's blocking work off the event loop.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from feedback_middleware._callables.arguments import Args, Invocation, Kwargs, Parameters
from feedback_middleware._callables.callbacks import Callback, Role
from feedback_middleware._callables.maybe_async import Steps, finish
from feedback_middleware._checks.runner import CheckResults, run_checks
from feedback_middleware._context.attempts import Attempts, surroundings_of
from feedback_middleware._context.jobs import follow_threads
from feedback_middleware._context.scope import StartedAction, current_scope
from feedback_middleware._context.threads import in_own_thread, is_on_asyncio
from feedback_middleware._loop.checking import CheckRunner
from feedback_middleware._loop.executor import Executor, Mode
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.privacy import Redactor
from feedback_middleware._types.failures import outcome_for
from feedback_middleware._types.records import AttemptHistory, Call, Phase
from feedback_middleware.exceptions import (
    ActionBlocked,
    ConfigurationError,
    RetryableFailure,
    StoreError,
    TerminalFailure,
)
from feedback_middleware.oversight._approvers import QueueApprover
from feedback_middleware.oversight._journal import ActionJournal
from feedback_middleware.oversight._masked import Masks
from feedback_middleware.oversight._origin import Origin
from feedback_middleware.oversight._records import Action, Approval, Entry, Key, Risk
from feedback_middleware.oversight._store.store import Store
from feedback_middleware.oversight._threads import uninterrupted
from feedback_middleware.oversight._typed.objects import Annotations
from feedback_middleware.telemetry._spans import ActionTrace, Step

_RISK = Role("risk", ("action",), 1)
_APPROVER = Role("approver", ("action",), 1)
_ROLLBACK = Role("rollback", ("result",), 1)

T = TypeVar("T")
_OUTAGE_PAUSE_SECONDS = 0.5

Attempts.are_wanted = True
follow_threads()


class Rules(NamedTuple):
    """In the order in which they apply. The verifiers are in the plan."""

    unreviewed: tuple[str, ...]
    key: Callback | None
    risk: Risk | Callback
    approve_from: Risk
    about: Mapping[str, Any] | Callback
    approver: QueueApprover | Callback | None
    audit: Store | None
    omitted: tuple[str, ...]
    idempotent: bool
    rollback: Callback | None
    #: Whether placeholders stay as they are, as they do for the reviewer of a model's text.
    keeps_masks: bool = False

    @property
    def queue(self) -> QueueApprover | None:
        return self.approver if isinstance(self.approver, QueueApprover) else None


def make_rules(
    *,
    unreviewed: Iterable[str],
    key: object,
    risk: object,
    approve_from: object,
    about: object,
    approver: Any,
    audit: object,
    omitted: Iterable[str],
    idempotent: bool,
    rollback: Callable[..., Any] | None,
) -> Rules:
    if not isinstance(approve_from, Risk):
        raise ConfigurationError(f"approve_from must be a Risk; got {approve_from!r}.")
    if not (isinstance(risk, Risk) or callable(risk)):
        raise ConfigurationError(
            f"risk must be a Risk, such as Risk.HIGH, or a function; got {risk!r}."
        )
    if approver is None and not (isinstance(risk, Risk) and risk < approve_from):
        raise ConfigurationError(
            "This action may need approval, but there is no approver. Pass approver="
            "ConsoleApprover() or QueueApprover(store), or a risk below approve_from."
        )
    if isinstance(approver, type) or not (callable(approver) or approver is None):
        raise ConfigurationError(
            f"approver must be ConsoleApprover(), QueueApprover(store) or a function; "
            f"got {approver!r}."
        )
    if not isinstance(audit, Store | None):
        raise ConfigurationError(f"audit must be a Store; got a {type(audit).__name__}.")
    if key is not None and not callable(key):
        raise ConfigurationError(
            'key must be a function of the call, such as lambda call: call.arguments["order"].'
        )
    if key is not None and audit is None and not isinstance(approver, QueueApprover):
        raise ConfigurationError(
            "A key is kept in a store. Add audit=store, or approver=QueueApprover(store)."
        )
    if not (callable(about) or isinstance(about, Mapping | None)):
        raise ConfigurationError("about must be a dict, or a function from the call to one.")
    is_function = not isinstance(approver, QueueApprover | None)
    return Rules(
        _names(unreviewed),
        None if key is None else _of_the_call("key", key),
        risk if isinstance(risk, Risk) else Callback(risk, _RISK),
        approve_from,
        _of_the_call("about", about) if callable(about) else dict(about or {}),
        Callback(approver, _APPROVER) if is_function else approver,
        audit,
        _names(omitted),
        idempotent,
        None if rollback is None else Callback(rollback, _ROLLBACK),
    )


def _of_the_call(option: str, function: Callable[..., Any]) -> Callback:
    """It takes the `Call` by position, or as `*, call` like every other callback."""
    parameters = Parameters(function)
    is_by_name = "call" in parameters.named and not parameters.positions
    return Callback(function, Role(option, ("call",), 0 if is_by_name else 1))


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


class ActionRun:
    """One call. Its executor runs callbacks and verifiers as the loop does, sync or async.

    Others read its fields, and only its own methods change them.
    """

    def __init__(
        self, plan: Plan, rules: Rules, origin: Origin, invocation: Invocation, mode: Mode
    ) -> None:
        self.plan, self.rules, self.origin, self.invocation = plan, rules, origin, invocation
        self.annotations = Annotations(invocation.binding.function, invocation.binding.parameters)
        self.journal = ActionJournal(rules.queue.store if rules.queue else None, rules.audit)
        scope, is_foreign = surroundings_of(current_scope())
        guard = scope.guard
        self.is_in_a_sample = guard is not None and guard.is_in_a_sample
        self.guard = None if guard and rules.idempotent and guard.is_abandoned else guard
        #: Those that its caller is behind.
        self.masks: Masks | None = None
        #: Whether a placeholder may be that of a call whose masks its thread does not have.
        self.is_foreign = None if rules.keeps_masks else is_foreign
        if scope.masks_around and not rules.keeps_masks:
            self.masks = Masks(scope.masks_around)
            of_models = Masks([*filter(None, [scope.mask]), *scope.masks_around])
            scope = scope._replace(mask=of_models, masks_around=())
        # max_seconds cancels attempts, and an action is not one.
        self.executor = Executor(
            plan.name,
            mode,
            scope._replace(is_async=mode is Mode.ASYNC),
            has_deadline=False,
        )
        self.trace = ActionTrace(plan.telemetry)
        self.trace.use_mask(scope.mask)
        #: The object whose method this is, unless `unreviewed` names it.
        self.receiver = origin.object_of(invocation.receiver)
        #: The reviewed arguments as the caller gave them, perhaps with placeholders.
        self.given: Kwargs = {}
        self.key: Key | None = None
        #: The arguments that pass through, unseen.
        self.unreviewed: dict[str, Any] = {}
        #: A call that waits for a decision bears an outage until its request expires.
        self.waits_until = 0.0
        self._result: Any = None

    def use_unreviewed(self, unreviewed: Kwargs) -> None:
        self.unreviewed = unreviewed

    def use_given(self, given: Kwargs) -> None:
        self.given = given

    def use_key(self, key: Key) -> None:
        self.key = key

    def use_expiry_of(self, approval: Approval) -> None:
        self.waits_until = approval.expires_at.timestamp()

    def use_arguments(self, args: Args, kwargs: Kwargs) -> None:
        self.invocation = self.invocation.with_call(args, kwargs)

    def tell_attempts(self, started: StartedAction) -> None:
        """None of them is retried from now on."""
        if self.guard is not None and not self.rules.idempotent:
            self.guard.admit(started)

    # Other people's code

    @property
    def history(self) -> AttemptHistory:
        return AttemptHistory(max_attempts=self.plan.max_attempts)

    def call(self, phase: Phase = "output") -> Call:
        return self.invocation.as_call(self._result, phase, trusts_annotations=False)

    async def ask(
        self, step: Step, callback: Callback, value: object, phase: Phase = "output"
    ) -> Any:
        return await self.executor.run(step, callback, (value,), lambda: self.call(phase))

    async def ask_in_thread(self, step: Step, callback: Callback, value: object) -> Any:
        """`ask`, of one that may wait for a person or a server, and so must not block the loop."""
        if callback.is_async or not self.executor.is_async:
            return await self.ask(step, callback, value)
        answer = await in_own_thread(self.executor.call, step, callback, ((value,), self.call))
        return await self.executor.settle(step, callback.function, answer)

    async def execute(self, step: Step) -> Any:
        call = self.invocation
        returned = self.executor.call(step, call.function, call.args, call.kwargs)
        self._result = await self.executor.settle(step, call.function, returned, may_decide=True)
        return self._result

    async def verify(self, result: Any) -> CheckResults:
        root, errors = self.trace.root, self.plan.errors
        runner = CheckRunner(self.executor, self.trace, root, "verify", self, errors)
        try:
            _, failed = findings = await run_checks(self.plan.checks, result, runner)
        except TerminalFailure as failure:
            await Redactor(self.plan, self.executor, root).redact_errors([failure])
            raise
        if failed:
            await Redactor(self.plan, self.executor, root).redact_errors(m.failure for m in failed)
        return findings

    # Telemetry

    def label(self, key: str, value: object) -> None:
        """Set on the action's span, and on each step that ends from now on."""
        self.trace.attributes[f"feedback.{key}"] = str(value)

    @contextlib.contextmanager
    def step(self, name: str | None = None) -> Iterator[Step]:
        """A span under the action's, or with no name the action's own."""
        step = self.trace.root.child(name) if name else self.trace.root
        failure = None
        try:
            yield step
        except BaseException as error:
            outcome = None if isinstance(error, RetryableFailure) else outcome_for(error)
            if outcome == "error" or (outcome == "terminal" and name != "approval"):
                failure = error
            raise
        finally:
            step.end(self.trace.attributes, failure)

    # The store

    def entry(self, kind: str, actor: str | None = None, **details: object) -> Entry:
        id, trace_id = self.journal.id, self.trace.root.trace_id
        may_open_row = self.journal.store is not None and not self.journal.has_row
        stamp = self.origin.stamp(self.invocation.receiver) if may_open_row else None
        return Entry(kind, self.plan.name, id, trace_id, details, self.rules.omitted, actor, stamp)

    def other_owner_of_key(self, stamp: str | None) -> str | None:
        return self.origin.other_owner(stamp, self.invocation.receiver, of_key=True)

    async def other_owner_of_approval(self, stamp: str | None) -> str | None:
        return await self._ask_origin(
            functools.partial(self.origin.other_owner, of_key=False), stamp
        )

    async def is_of_another_object(self, stamp: str | None) -> bool:
        return stamp is not None and await self._ask_origin(self.origin.is_of_another_object, stamp)

    async def sealed(self, entry: Entry) -> Entry:
        return entry._replace(origin=await self._ask_origin(self.origin.sealed, entry.origin))

    async def _ask_origin(self, method: Callable[..., T], stamp: str | None) -> T:
        """Off the event loop, as a seal is slow by design and reads the whole object."""
        context = contextvars.copy_context()  # for a framework's proxies
        return await self.in_store(context.run, method, stamp, self.invocation.receiver)

    def requested(self, action: Action, revises: str | None = None) -> Entry:
        context: dict[str, Any] = {"note": action.note or None, "about": action.about or None}
        context["revises"] = revises
        return self.entry("requested", arguments=action.arguments, risk=str(action.risk), **context)

    async def in_store(self, work: Callable[..., T], *args: object) -> T:
        """Run a method of `journal`. A cancellation comes out only once that has ended."""
        store = self.journal.store
        try:
            if store is None or not self.executor.is_async:
                return work(*args)
            return await store._off_loop(work, *args)  # type: ignore[no-any-return]
        except StoreError as error:
            if type(error) is not StoreError or not self.journal.has_row:
                raise
            raise StoreError(f"{error} This concerns request {self.journal.id}.") from error

    async def retry_during_outage(self, work: Callable[..., T], *args: object) -> T:
        while True:
            try:
                return await self.in_store(work, *args)
            except StoreError as error:
                if type(error) is not StoreError or time.time() >= self.waits_until:
                    raise
            await self.executor.sleep(_OUTAGE_PAUSE_SECONDS)
            self.raise_if_abandoned()

    # Giving up

    async def shielded(self, steps: Steps, grace: float | None = None) -> Any:
        if self.executor.is_async and is_on_asyncio():
            return await uninterrupted(finish(steps), grace)
        return await steps

    def raise_if_abandoned(self) -> None:
        if self.guard is not None and self.guard.is_abandoned:
            raise ActionBlocked(
                f"{self.plan.name} did not run: the attempt that called it has failed, and a retry "
                f"could repeat it. If this is a worker that should outlive that attempt, start it "
                f"outside the call, or in a context of its own: "
                f"contextvars.Context().run(asyncio.create_task, worker()), or "
                f"contextvars.Context().run(thread.start).",
                outcome="withdrawn",
            )
