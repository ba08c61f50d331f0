"""What the wrappers share: their options, and the way in which a step enters the loop.

A step is one request that an agent makes of its model. A wrapper translates it into a function that
makes one attempt, and arguments with the names that checks look for. `CheckedSteps` runs those
through the loop, and the wrapper translates the answer that passes back for its framework.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from feedback_middleware._callables.arguments import Binding, Invocation
from feedback_middleware._checks.check import CheckSpec, built_ins_in, members_of
from feedback_middleware._context.scope import current_scope
from feedback_middleware._context.threads import drive_in_place
from feedback_middleware._entry.options import make_plan, refuse_async_parts, with_lists_kept
from feedback_middleware._loop.loop import call_async, call_sync
from feedback_middleware._loop.masking import setting_with_a_value
from feedback_middleware._strategies.auto import auto
from feedback_middleware._strategies.learning import StrategyStats
from feedback_middleware._support.objects import field
from feedback_middleware._types.steps import AgentStep
from feedback_middleware.adapters._api import rewritten_schemas
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.policies._policy import Policy


def _step(
    *,
    messages: list[Any],
    instructions: object,
    model: object,
    tools: list[Any],
    output_tools: list[str],
    temperature: float | None,
    previous_response_id: str | None = None,
) -> Any:
    """The signature of every step, and so what `call.arguments` holds."""


class CheckedSteps:
    """The compiled options of one wrapper, and what `auto` has learned under it."""

    def __init__(self, wrapper: str, options: Mapping[str, Any]) -> None:
        _refuse_what_cannot_work(wrapper, options)
        given = {"apply_feedback": auto, **options, "name": options.get("name") or wrapper}
        plan = make_plan(_step, with_lists_kept(given), StrategyStats())
        self._plan = plan._replace(copies_messages=False)
        self._binding = Binding(_step, "messages")
        for number, change in self._plan.escalations:
            if callable(change) or change.keys() != {"model"}:
                raise ConfigurationError(
                    f"{wrapper} can escalate only to another model. Write "
                    f'escalate={{{number}: {{"model": stronger}}}}.'
                )
        self.stronger_models = [change["model"] for _, change in self._plan.escalations]  # type: ignore[index]
        inputs = [
            check for check in members_of(self._plan.input_checks) if check.severity != "shadow"
        ]
        #: Whether a policy decides what may be sent.
        self.guards_input = any(check.mandatory or check.masks for check in inputs)
        #: Whether it keeps private values from the model, and whether by replacing them.
        self.keeps_values = any(check.is_private for check in inputs)
        self.hides_values = any(c.masks or (c.is_private and c.repairs) for c in inputs)
        #: Whether the agent's tools get values that the model did not.
        self.masks_values = any(check.masks for check in inputs)
        #: Whether a policy has to see every turn, so that the server may hold none.
        self.needs_every_turn = self.keeps_values or self._plan.has_output_policy
        self._private = _private_policies(inputs)
        self.has_checks = bool(self._plan.checks)

    @property
    def name(self) -> str:
        return self._plan.name

    def run(self, step: AgentStep, **arguments: object) -> Any:
        refuse_async_parts(self._plan, "Run the agent with ainvoke() or astream().")
        return call_sync(self._plan, Invocation(self._binding, step, (), arguments), "output")

    async def arun(self, step: AgentStep, **arguments: object) -> Any:
        invocation = Invocation(self._binding, step, (), arguments)
        return await call_async(self._plan, invocation, "output")

    @property
    def input_checks(self) -> Sequence[CheckSpec]:
        return self._plan.input_checks

    def policies_missing_from(self, checks: Sequence[CheckSpec]) -> list[str]:
        """What these input checks lack, if they are to keep back all that ours do."""
        theirs = _private_policies(checks)
        return sorted({lack for ours in self._private for lack in ours._lacking_in(theirs)})

    def may_be_private(self, text: str, name: str) -> bool:
        """For a text outside any step, where an async rule cannot be asked."""
        return any(
            policy._has_async_rule or drive_in_place(policy.locate(text, name))
            for policy in self._private
        )

    def has_masked(self) -> bool:
        """In an attempt, whether its step has replaced a value."""
        return self.masks_values and bool(current_scope().masks_around[0].placeholders)

    def masked_schemas(self, value: Any) -> Any:
        """In such an attempt, the value itself, or a copy whose schemas have the placeholders."""
        return rewritten_schemas(value, current_scope().masks_around[0].hide_known)

    def masked_fields(self, holder: object, names: Sequence[str]) -> dict[str, Any]:
        """Those of its fields that `masked_schemas` changes."""
        given = {name: getattr(holder, name, None) for name in names}
        hidden = self.masked_schemas(given)
        return {name: part for name, part in hidden.items() if part is not given[name]}

    def holds_masked(self, value: object) -> bool:
        """In such an attempt, whether a value that it has replaced is among these texts."""
        hide = current_scope().masks_around[0].hide_known
        return rewritten_schemas(value, hide, is_words=True) is not value

    def refuse_masked_in(self, *settings: object) -> None:
        """In such an attempt. These are mappings that go into the request as they are."""
        if name := setting_with_a_value(settings, current_scope().masks_around[0]):
            raise self.leak(
                f"the model, through the setting {name!r},",
                "Take the value out of it, or if it is public, name it in the policy's allow=.",
            )

    def unusable(self, answer: object, wanted: str) -> ConfigurationError:
        return ConfigurationError(
            f"A fallback or Fixed() in {self.name} gave a {type(answer).__name__}, which the agent "
            f"cannot use. Give a string or {wanted}."
        )

    def server_held(self, setting: str) -> ConfigurationError:
        return ConfigurationError(
            f"{self.name} cannot work with {setting}, as the server would add each rejected answer "
            f"to that conversation. Keep the history yourself, or in the framework's session."
        )

    def refuse_conversation_in(self, *settings: object) -> None:
        """These are mappings that go into the request as they are."""
        for given in filter(None, settings):
            for fields in (given, field(given, "extra_body")):
                if field(fields, "conversation"):
                    raise self.server_held("conversation=")
                for name in ("previous_response_id", "use_previous_response_id"):
                    if field(fields, name):
                        self.refuse_chaining(name)

    def refuse_chaining(self, setting: str) -> None:
        """The framework would go on from the last response, which the server holds."""
        if self.needs_every_turn:
            raise ConfigurationError(
                f"{self.name} has a policy, which cannot reach a conversation that the server "
                f"holds. Leave out {setting}, so that the whole conversation is sent."
            )

    def unknown_provider(self, name: str, example: str) -> ConfigurationError:
        return ConfigurationError(
            f"{self.name} cannot escalate to the name {name!r}, which may not be on the server "
            f'of its own model. Give the model itself: escalate={{2: {{"model": {example}}}}}.'
        )

    def unseen(self, remedy: str) -> ConfigurationError:
        return ConfigurationError(
            f"{self.name} cannot see how its agent is set up, and so where the conversation "
            f"would be sent. {remedy}"
        )

    def leak(self, through: str, remedy: str) -> ConfigurationError:
        return ConfigurationError(
            f"{self.name} keeps private values from the model, but {through} would get them as "
            f"they are. {remedy}"
        )


def _private_policies(checks: Sequence[CheckSpec]) -> list[Policy]:
    binding = [check for check in members_of(checks) if check.severity != "shadow"]
    policies = [check for check in built_ins_in(binding) if isinstance(check, Policy)]
    return [policy for policy in policies if policy.is_private]


def _refuse_what_cannot_work(wrapper: str, options: Mapping[str, Any]) -> None:
    if options.get("extract") is not None:
        problem = "extract=, as the agent needs the whole response. Use its own structured output"
    elif "request_arg" in options:
        problem = "request_arg=, as the request is always the agent's messages. Leave it out"
    elif options.get("stream", "buffered") != "buffered":
        problem = (
            f"stream={options['stream']!r}, as an agent's stream cannot take back what it has "
            f"shown. Leave it out"
        )
    elif options.get("on_exhausted_retries") == "return_last":
        problem = (
            'on_exhausted_retries="return_last", as the agent would run the calls that were '
            "rejected. Use soft() on a check, or a function that gives a fallback"
        )
    else:
        return
    raise ConfigurationError(f"{wrapper} cannot take {problem}.")
