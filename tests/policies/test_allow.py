"""`allow=`: what is allowed is neither a finding nor masked."""

import pytest

from feedback_middleware import ConfigurationError, with_feedback
from feedback_middleware.policies import pii, secrets
from feedback_middleware.testing import ScriptedModel
from tests.policies.test_ordinary_text import assert_marks
from tests.policies.values import TOKENS


@pytest.mark.parametrize(
    ("allow", "marked"),
    [
        ("help@shop.example", "Help@Shop.example, ?to=help%40shop.example, «jo@shop.example»"),
        ("@shop.example", "jo@shop.example, «jo@myshop.example», «jo@shop.example.org»"),
        ("@shop.example", "«jo@example.com+al@shop.example», 6175550142@shop.example"),
        ("+1 617 555 0142", "(617) 555-0142, 6175550142, 1-617-555-0142 x3, «617-555-0143»"),
        ("617.555.0142", "+16175550142 or +1 (617) 555-0142, not «+44 617 555 0142»"),
        ("+44 20 7946 0958", "Tel: 020 7946 0958, +44 (0)20 7946 0958, tel 0044 20 7946 0958"),
        ("020 7946 0958", "Ring +44 20 7946 0958, not «+44 20 7946 0959»"),
        (["DE89370400440532013000", "8.8.8.8"], "DE89 3704 0044 0532 0130 00, 8.8.8.8, «8.8.4.4»"),
    ],
)
def test_a_value_is_allowed_in_any_spelling(allow, marked):
    assert_marks(pii(allow=allow, action="redact"), marked)


def test_a_secret_is_allowed_exactly():
    assert_marks(secrets(allow=TOKENS[0], action="redact"), f"{TOKENS[0]} «{TOKENS[1]}»")


@pytest.mark.parametrize("stream", ["buffered", "guarded"])
def test_a_function_allows_values_for_one_call(stream):
    allow = ["@shop.example", lambda call: [call.arguments["agent"], None]]
    checks = [pii(allow=allow, action="mask")], [pii(allow=allow, action="redact")]

    @with_feedback(input_validators=checks[0], validators=checks[1], stream=stream)
    def ask(prompt, agent):
        assert prompt == "<EMAIL_1>, al@example.org, help@shop.example"
        yield from f"{prompt}, ed@example.org"

    answer = "".join(ask("jo@example.com, al@example.org, help@shop.example", "al@example.org"))
    assert answer == "jo@example.com, al@example.org, help@shop.example, [REDACTED]"


async def later(call):
    return []


@pytest.mark.parametrize("allow", [6175550142, [""], [None], b"a@b.cd", later])
def test_what_is_no_value_is_refused(allow):
    with pytest.raises(ConfigurationError, match="allow="):
        pii(allow=allow)


def test_a_function_that_gives_no_values_lets_nothing_through():
    ask = with_feedback(validators=[pii(allow=lambda call: True)])(ScriptedModel("jo@example.com"))
    with pytest.raises(ConfigurationError, match="got a bool"):
        ask("Hi")
