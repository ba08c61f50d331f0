"""What a check is.

A validator is any callable. `describe` turns one into a `CheckSpec`: its name, rule, severity and
other traits, fixed at decoration. The loop works only with those. `Check` is the base of the
built-in validators, which are written once as coroutines.

A check that can read a stream as it arrives offers a `Watcher`, and `Chain` feeds several watchers
in a row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from feedback_middleware._callables.callbacks import VALIDATOR, BuiltInCallback, Callback, name_of
from feedback_middleware._callables.maybe_async import layers_of
from feedback_middleware._checks.mistakes import refuse_mistaken
from feedback_middleware._context.threads import drive_in_place
from feedback_middleware._types.records import AttemptHistory, Call
from feedback_middleware.exceptions import ConfigurationError

Severity = Literal["hard", "soft", "shadow"]

Validator = Callable[..., Any]

_NO_HISTORY = AttemptHistory(max_attempts=1)


class CheckSpec(NamedTuple):
    """All that the package knows of a validator. It is worked out once, and never changes."""

    name: str
    #: The validator, and whether it wants text. None for a group, which is only its children.
    callback: Callback | None
    #: What is wanted, in fixed words that hold nothing from any call.
    rule: str | None = None
    severity: Severity = "hard"
    #: The share of values that a shadow check is run on.
    sample: float = 1.0
    #: No option may return an output that this check rejected.
    mandatory: bool = False
    #: It may return `Fixed`.
    repairs: bool = False
    is_async: bool = False
    #: Its findings may stand in no error, and go to no explaining model.
    is_private: bool = False
    #: It keeps values from the model, in place of checking them.
    masks: bool = False
    children: tuple[CheckSpec, ...] = ()

    @property
    def members(self) -> tuple[CheckSpec, ...]:
        """The checks that get a verdict each: a group's children, or else this one."""
        return self.children if self.callback is None else (self,)

    def family(self) -> Iterator[CheckSpec]:
        """This check, and every check inside it."""
        yield self
        for child in self.children:
            yield from child.family()

    def around(self, children: tuple[CheckSpec, ...]) -> CheckSpec:
        """This check as the wrapper of others, with the traits that follow from theirs."""
        binding = [child for child in children if child.severity != "shadow"]
        rules = dict.fromkeys(filter(None, (child.rule for child in binding)))
        return self._replace(
            children=children,
            rule=self.rule or " ".join(rules) or None,
            mandatory=self.mandatory or any(child.mandatory for child in binding),
            repairs=self.repairs or any(child.repairs for child in binding),
            is_async=self.is_async or any(child.is_async for child in children),
            is_private=self.is_private or any(child.is_private for child in children),
        )


def members_of(checks: Iterable[CheckSpec]) -> list[CheckSpec]:
    return [member for check in checks for member in check.members]


class Watcher(Protocol):
    """Reads one running text as it arrives."""

    async def feed(self, text: str, *, is_last: bool) -> str:
        """The text that is now cleared. A violation raises what the check would raise."""


class Check(BuiltInCallback):
    """Subclasses write `check` once. It runs without an event loop unless it has to wait.

    The attributes are its traits, which `CheckSpec` explains.
    """

    name: str
    rule: str | None = None
    mandatory = False
    repairs = False
    is_async = False
    is_private = False
    masks = False
    #: It takes the place of the loop's own rule on answers that were cut off.
    judges_ending = False
    #: On input, it is given a `Request` of every argument, and not only the request.
    reads_all_arguments = False
    #: It takes an object as it is, and not only its texts.
    takes_objects = False
    #: The validators that it runs, with `run_child`. Its traits include theirs.
    children: tuple[CheckSpec, ...] = ()

    def __call__(
        self, output: object, history: AttemptHistory | None = None, *, call: Call | None = None
    ) -> Any:
        return drive_in_place(self.check(output, history or _NO_HISTORY, call or Call({}, output)))

    async def check(self, output: object, history: AttemptHistory, call: Call) -> Any:
        raise NotImplementedError

    def watch(self, call: Call) -> Watcher | None:
        """A reader of one stream, or None if this check needs the whole answer."""
        return None

    async def redact(self, text: str) -> str:
        """Of a private check: the text with its findings taken out."""
        return text

    async def locate(self, text: str, name: str = "") -> Sequence[tuple[str, int, int]]:
        """Of a check that masks: the kind, start and end of each value to keep from the model."""
        return ()

    def describe(self) -> CheckSpec:
        traits = (self.mandatory, self.repairs, self.is_async, self.is_private, self.masks)
        own = CheckSpec(self.name, Callback(self, VALIDATOR), self.rule, "hard", 1.0, *traits)
        return own.around(self.children) if self.children else own

    def __repr__(self) -> str:
        return f"<validator {self.name}>"


class Extractor(BuiltInCallback):
    """A built-in for `extract=`. It returns a value, where a validator returns nothing."""

    __name__: str
    rule: str | None = None
    #: What to write in `validators=` instead.
    alternative = ""


def describe(validator: Validator, *, is_shadow: bool = False) -> CheckSpec:
    """A shadow check that is mistaken is not refused, since it may never stop an application."""
    if isinstance(validator, Check):
        return validator.describe()
    if isinstance(validator, Extractor):
        raise ConfigurationError(
            f"{validator.__name__}() goes in extract=. {validator.alternative}".strip()
        )
    if not is_shadow:
        refuse_mistaken(validator)
    callback = Callback(validator, VALIDATOR)
    own = CheckSpec(name_of(validator), callback, is_async=callback.is_async)
    # A partial of a policy, or a decorated one, is as mandatory as the policy.
    inner = next((layer for layer in layers_of(validator) if isinstance(layer, Check)), None)
    return own if inner is None else own.around((inner.describe(),))


def describe_child(validator: Validator, parent: str) -> CheckSpec:
    """A validator that another one runs. It gets no verdict of its own."""
    spec = describe(validator)
    for member in spec.members:
        if member.severity == "shadow":
            raise ConfigurationError(
                f"A shadow check inside {parent}() would record nothing. Put shadow() outermost."
            )
        if member.masks:
            raise ConfigurationError(f"{member.name} masks the input; list it outside {parent}().")
    return spec


def built_ins_in(checks: Sequence[CheckSpec]) -> list[Check]:
    """The built-in checks among these and inside them."""
    callbacks = (relative.callback for check in checks for relative in check.family())
    return [c.function for c in callbacks if c is not None and isinstance(c.function, Check)]


def severity_of_complete(checks: Sequence[CheckSpec]) -> Severity | None:
    """How `complete()` is listed among these, if it is."""
    for member in members_of(checks):
        function = member.callback.function if member.callback else None
        if isinstance(function, Check) and function.judges_ending:
            return member.severity
    return None


def reads_all_arguments(check: CheckSpec) -> bool:
    return any(built_in.reads_all_arguments for built_in in built_ins_in([check]))


async def redact(checks: Sequence[CheckSpec], text: str) -> str:
    """The text without the findings of the private ones among these checks."""
    for check in built_ins_in(checks):
        if check.is_private:
            text = await check.redact(text)
    return text


def watcher_of(check: CheckSpec, call: Call) -> Watcher | None:
    """None for a check that needs the whole answer, or that rules no answer out."""
    validator = check.callback.function if check.callback else None
    return (
        validator.watch(call) if isinstance(validator, Check) and check.severity == "hard" else None
    )


class Chain:
    """Each watcher is fed what the one before has cleared, as each check sees earlier repairs."""

    def __init__(self, checks: Sequence[CheckSpec], call: Call) -> None:
        pairs = ((check, watcher_of(check, call)) for check in members_of(checks))
        self._watchers = [(check, watcher) for check, watcher in pairs if watcher is not None]
        #: The check that was fed last. If `feed` has raised, it is the one that did.
        self.current: CheckSpec | None = None

    async def feed(self, text: str, *, is_last: bool) -> str:
        for check, watcher in self._watchers:
            self.current = check
            text = await watcher.feed(text, is_last=is_last)
        return text


def chained(children: Sequence[CheckSpec], call: Call) -> Watcher | None:
    """The watcher of a check that wraps these, unless one of them must read the whole answer."""
    can_watch = [(check, watcher_of(check, call) is not None) for check in members_of(children)]
    if any(check.mandatory and not can for check, can in can_watch):
        return None
    return Chain(children, call) if any(can for _, can in can_watch) else None
