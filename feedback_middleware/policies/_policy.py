"""`Policy`: a rule that finds what is forbidden, and what to do about its findings.

A policy reads every text in a request or an answer, each distinct one once. It then gives feedback,
blocks or redacts. One that masks only tells the loop's `Mask` where the values are. `BuiltInPolicy`
adds what the built-in ones know of their own rules.

A rule sees one text. `Verdicts` then applies what only the call knows, such as what is allowed.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from feedback_middleware._callables.maybe_async import is_async, resolve
from feedback_middleware._checks.check import Check, Watcher
from feedback_middleware._context.masking import Locator, Place
from feedback_middleware._context.scope import current_scope
from feedback_middleware._support.remembered import Remembered
from feedback_middleware._support.text import shortened
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import AttemptHistory, Call, Fixed
from feedback_middleware.adapters._api import (
    answer_of,
    identify,
    is_response,
    named_texts_in,
    rewritten,
    text_of,
    texts_across,
)
from feedback_middleware.exceptions import ConfigurationError, InputRejected, TerminalFailure
from feedback_middleware.policies._allow import AllowList
from feedback_middleware.policies._findings import (
    Finding,
    as_findings,
    overlapping_groups,
    redacted,
    span_of,
)
from feedback_middleware.policies._patterns import FormRule, FormScanner
from feedback_middleware.policies._reach import Reach
from feedback_middleware.policies._streaming import (
    KnownScanner,
    PolicyWatcher,
    Scanner,
    Watchers,
    WindowScanner,
)
from feedback_middleware.policies._verdicts import Verdicts, under_name
from feedback_middleware.validators._llm import Llm, explanation, require_llm
from feedback_middleware.validators._sources import NOT_THEIRS, own_words

PolicyAction = Literal["retry", "block", "redact", "mask"]

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: From a text, and the name that it stands under, to its findings.
Find = Callable[[str, str], Awaitable[list[Finding]]]


class PolicyOptions(TypedDict, total=False):
    action: PolicyAction
    explain: Llm | None
    guidance: str | None


class Policy(Check):
    """A validator for content, made from a rule that finds what is forbidden.

    Args:
        name: Its name in feedback and telemetry, and the stem of its placeholders.
        rule: A function, sync or async, from text to findings: the offending strings, regex
            matches or `Finding`s.
        action: What a finding causes. `"retry"` gives feedback, `"block"` ends the call,
            `"redact"` replaces the finding, and `"mask"`, on input, keeps it from the model and
            gives it back in the answer.
        explain: A model that writes the feedback.
        guidance: A sentence for the feedback that says what would be accepted.
        private: Keeps the findings out of feedback and errors, and from the explaining model.
        window: The length of the rule's longest finding. With it, the policy can check a guarded
            stream as the text arrives.
    """

    mandatory = True
    reads_all_arguments = True
    #: Whether a field's name can tell what its value is, as a label in a text can.
    _reads_names = False
    _allow: AllowList | None = None
    _fix_hint = "Leave that out, and keep the rest."

    def __init__(
        self,
        name: str,
        rule: Callable[[str], Any],
        action: PolicyAction = "retry",
        explain: Llm | None = None,
        *,
        guidance: str | None = None,
        private: bool = False,
        window: int | None = None,
    ) -> None:
        if not (isinstance(name, str) and name and callable(rule)):
            raise ConfigurationError("Policy takes a name, and a rule from text to findings.")
        if action not in get_args(PolicyAction):
            raise ConfigurationError(
                f'action must be "retry", "block", "redact" or "mask"; got {action!r}.'
            )
        if window is not None and not (type(window) is int and window > 0):
            raise ConfigurationError(
                f"window is the length of the longest finding, at least 1; got {window!r}."
            )
        self.name, self.rule = name, guidance
        self.repairs, self.masks = action == "redact", action == "mask"
        self.is_private = private or self.masks
        self._has_async_rule = is_async(rule)
        self.is_async = self._has_async_rule or is_async(explain)
        self._find, self._action, self._guidance, self._window = rule, action, guidance, window
        self._explain = None if explain is None else require_llm(explain)
        self._reach = Reach([("with the same rule", rule)])

    async def check(self, output: object, history: AttemptHistory, call: Call) -> Fixed[Any] | None:
        if self.masks:
            raise ConfigurationError(
                f'{self.name} has action="mask", which works only in the input_validators= of a '
                f'call. To take its findings out of an answer or a text, use action="redact".'
            )
        on_input = call.phase == "input"
        # A rejection of the model's own earlier words would end the conversation for good.
        whose: Literal["turns", "outside"] = "turns" if self.repairs else "outside"
        named = named_texts_in(output, on_input=on_input, whose=whose)
        verdicts = self._verdicts(call, is_of_answer=not on_input)

        async def find(text: str, name: str) -> list[Finding]:
            return await self._findings_under(name, text, verdicts)

        scan, repair = TextScan(find, self._reads_names), None
        findings = await scan.findings_in(named)
        if findings and self._can_redact(findings):
            output = rewritten(output, scan.redacted, on_input=on_input, whose=whose)
            repair = Fixed(output)
            # A number or a property cannot be redacted, and the latter may now say something new.
            named = named_texts_in(output, on_input=on_input, whose=whose)
            findings = await scan.findings_in(named)
        if not (findings or on_input):
            findings = await _begun_in_prefill(output, find)
        if not (findings or on_input):
            findings = await scan.findings_in(named := [("", t) for t in joined_texts(output)])
        if not findings:
            return repair
        if on_input:
            own = own_words(output, call)
            named = [(name, text) for name, text in named if text in own]
            if not (theirs := await scan.findings_in(named)):
                raise self._not_theirs(findings)
            findings = theirs
        texts = dict.fromkeys(text for _, text in named)
        shown = map(scan.redacted, texts) if self.is_private else texts
        raise await self._violation(findings, list(dict.fromkeys(shown)), call)

    def watch(self, call: Call) -> Watcher | None:
        scanner = None if self.masks else self._scanner()
        if scanner is None:
            return None
        earlier: list[str] = []
        mask = current_scope().mask
        # Decoration asks for a watcher too, and has no call to give to `allow`.
        verdicts = functools.cache(lambda: self._verdicts(call, is_of_answer=True))

        async def clear(text: str, found: list[Finding]) -> str:
            if not (findings := verdicts().standing(text, found)):
                return text
            if self._can_redact(findings):
                return redacted(text, findings)
            end = min(span_of(finding, text)[1] for finding in findings)
            shown = redacted(text[:end], findings) if self.is_private else text
            raise await self._violation(findings, ["".join([*earlier, shown])], call)

        async def clear_and_note(text: str, found: list[Finding]) -> str:
            earlier.append(await clear(text, found))
            return earlier[-1]

        watcher = PolicyWatcher(scanner, clear_and_note, self._window or 0)
        kinds = self._labels_by_kind()
        known = mask.given.kinds.items() if mask else ()
        given = [s for s, kind in known if kind in kinds and mask and not mask.is_own_value(s)]
        return Watchers(PolicyWatcher(KnownScanner(given), clear), watcher) if given else watcher

    async def redact(self, text: str) -> str:
        return redacted(text, await self._findings(text))

    def locator(self, call: Call) -> Locator:
        return functools.partial(self._locate, self._verdicts(call, is_of_answer=False))

    async def locate(self, text: str, name: str = "") -> list[Place]:
        """Outside a call, where a function in `allow=` cannot be asked."""
        return await self._locate(self._verdicts(None, is_of_answer=False), text, name)

    async def _locate(self, verdicts: Verdicts, text: str, name: str) -> list[Place]:
        if not (findings := await self._findings_under(name, text, verdicts)):
            return []
        if self.masks and any(finding.start is None for finding in findings):
            raise ConfigurationError(
                f"The rule of policy {self.name} gave a finding with no place, which cannot be "
                f"masked. Return regex matches, strings of the text or Finding(label, start, end)."
            )
        return [
            (self._stem(group, text), *span) for group, span in overlapping_groups(findings, text)
        ]

    def _verdicts(self, call: Call | None, *, is_of_answer: bool) -> Verdicts:
        is_allowed = self._allow.for_call(call) if self._allow else None
        return Verdicts(is_allowed, call if is_of_answer else None, self._labels_by_kind())

    def _labels_by_kind(self) -> dict[str, str]:
        """The kinds of masked values that are this policy's to judge."""
        return {self._stem([], ""): self.name}

    def _lacking_in(self, policies: Sequence[Policy]) -> list[str]:
        """In words, what those policies would need to be at least as strict as this one."""
        others = [other for other in policies if other.name == self.name]
        if not others:
            return [self.name]
        if self.masks or self.repairs:  # any other action skips the model's earlier turns
            others = [other for other in others if other.masks or other.repairs]
            if not others:
                return [f'{self.name} with action="mask" or "redact"']
        lacking = self._reach.lacking_in([other._reach for other in others])
        return [f"{self.name} {words}" for words in lacking]

    async def _findings_under(self, name: str, text: str, verdicts: Verdicts) -> list[Finding]:
        if not (name and self._reads_names):
            verdicts.note(text)
            return verdicts.standing(text, await self._findings(text))
        written, start = under_name(name, text)
        verdicts.note(written)
        places = [(f.label, *span_of(f, written)) for f in await self._findings(written)]
        findings = [
            Finding(label, max(first - start, 0), min(last - start, len(text)))
            for label, first, last in places
            if last > start and first < start + len(text)
        ]
        return verdicts.standing(text, findings)

    def _scanner(self) -> Scanner | None:
        if self._window is None:
            return None
        return WindowScanner(self.name, self._findings, self._window)

    def _stem(self, overlapping: list[Finding], text: str) -> str:
        """The word in the placeholder of these findings."""
        words = "_".join(re.findall("[A-Z0-9]+", self.name.upper()))
        return words.lstrip("0123456789_")[:40].rstrip("_") or "VALUE"

    def _can_redact(self, findings: list[Finding]) -> bool:
        return all(self.repairs and finding.start is not None for finding in findings)

    async def _findings(self, text: str) -> list[Finding]:
        reported = await resolve(self._find(text))
        return as_findings(reported, text, self.name, is_private=self.is_private)

    def _message(self, findings: list[Finding]) -> str:
        return f"The text breaks the {self.name} policy: it contains {_labels_of(findings)}."

    def _not_theirs(self, findings: list[Finding]) -> InputRejected:
        """The findings are in a document or a tool's result, which the person cannot change."""
        return InputRejected(self._message(findings), feedback=NOT_THEIRS)

    def _forbidden(self, labels: str) -> str:
        return f"The answer must not contain {labels} ({self.name} policy)."

    async def _violation(self, findings: list[Finding], texts: list[str], call: Call) -> Exception:
        labels, message = _labels_of(findings), self._message(findings)
        if call.phase == "input":
            feedback = f"This request cannot be answered as it is, because it contains {labels}."
            feedback += f" {self._guidance or 'Please ask again without that part.'}"
            return InputRejected(message, feedback=await self._explained(feedback, texts, call))
        if self._action == "block":
            return TerminalFailure(message)
        forbidden = self._forbidden(labels)
        feedback = f"{forbidden} {self._guidance or self._fix_hint}"
        return Rejection(
            message,
            feedback=await self._explained(feedback, texts, call),
            wanted=f"{forbidden} {self.rule or ''}".strip() if self._explain is None else None,
        )

    async def _explained(self, feedback: str, texts: list[str], call: Call) -> str:
        if self._explain is None:
            return feedback
        shown = [await self.redact(text) if self.is_private else text for text in texts]
        return await explanation(self._explain, "\n\n".join(shown), feedback, call) or feedback


def _labels_of(findings: list[Finding]) -> str:
    return shortened(", ".join(dict.fromkeys(finding.label for finding in findings)), 400)


class BuiltInPolicy(Policy):
    """`wanted` is its rule in words, and `fix_hint` tells a model how to change a rejected answer.

    `stems` is the word in its placeholders, or the word for each label. `first_signs` finds only
    the beginnings of what `rule` finds, so that a stream stops without waiting for their ends.
    """

    def __init__(
        self,
        name: str,
        rule: Callable[[str], object],
        *,
        wanted: str,
        fix_hint: str = Policy._fix_hint,
        private: bool = False,
        reads_names: bool = False,
        stems: str | dict[str, str] | None = None,
        first_signs: FormRule | None = None,
        allow: AllowList | None = None,
        reach: Reach | None = None,
        **options: Unpack[PolicyOptions],
    ) -> None:
        super().__init__(name, rule, private=private, **options)
        self.rule = f"{wanted} {self._guidance or ''}".strip()
        self._reads_names, self._allow = reads_names, allow
        self._reach = reach or self._reach
        self._fix_hint, self._stems, self._first_signs = fix_hint, stems, first_signs
        #: Its rule never changes, and a private one's findings hold nothing of the text.
        self._remembered: Remembered[list[Finding]] | None = None
        if self.masks and private:
            self._remembered = Remembered()

    async def _findings(self, text: str) -> list[Finding]:
        if self._remembered is None:
            return await super()._findings(text)
        if (findings := self._remembered.get(text)) is None:
            self._remembered.add(text, findings := await super()._findings(text))
        return findings

    def _scanner(self) -> Scanner | None:
        # Only the whole of a finding can be redacted, be allowed, or be known as the person's own.
        if self._first_signs and not (self.repairs or self._allow or current_scope().mask):
            return FormScanner(self._first_signs)
        return FormScanner(self._find) if isinstance(self._find, FormRule) else None

    def _stem(self, overlapping: list[Finding], text: str) -> str:
        if not isinstance(self._stems, dict):
            return self._stems or super()._stem(overlapping, text)
        longest = max(overlapping, key=lambda finding: len(range(*span_of(finding, text))))
        return self._stems[longest.label]

    def _labels_by_kind(self) -> dict[str, str]:
        if isinstance(self._stems, dict):
            return {stem: label for label, stem in self._stems.items()}
        return {self._stems: f"a {self._stems.lower()}"} if self._stems else {}


class TextScan:
    """Reads each distinct text once, or once under each of its names if those matter."""

    def __init__(self, find: Find, reads_names: bool) -> None:
        self._find, self._reads_names = find, reads_names
        self._read: set[tuple[str, str]] = set()
        self._clean: set[str] = set()
        self._found: dict[str, list[Finding]] = defaultdict(list)

    async def findings_in(self, named: list[tuple[str, str]]) -> list[Finding]:
        for name, text in named:
            key = (name if self._reads_names else "", text)
            if key not in self._read and text not in self._clean:
                self._read.add(key)
                self._found[text] += await self._find(text, key[0])
        texts = dict.fromkeys(text for _, text in named)
        return [finding for text in texts for finding in self._found[text]]

    def redacted(self, text: str) -> str:
        """One of the texts that it has read, less its findings. The result counts as clean."""
        self._clean.add(result := redacted(text, self._found[text]))
        return result


async def _begun_in_prefill(output: object, find: Find) -> list[Finding]:
    """What the model completed. What lies wholly in the prefill is the application's own."""
    if not (size := len(identify(output).prefill)):
        return []
    text = answer_of(output).text
    found = await find(text, "")
    return [f for f in found if (f.start or 0) < size < span_of(f, text)[1] or f.start is None]


def joined_texts(output: object) -> list[str]:
    """One word may be split over two text blocks, or two chunks."""
    joined = [text_of(output)] if is_response(output) else texts_across(output)
    return [text for text in joined if text]
