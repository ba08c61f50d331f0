import pytest

from feedback_middleware import RetryableFailure
from feedback_middleware.policies import crypto, keywords, pii, secrets
from tests.samples import feedback_of


@pytest.mark.parametrize(
    "text",
    [
        "BITCOIN",
        "Ｂｉｔｃｏｉｎ",
        "bit\u200bcoin",
        "bit\u00adcoin",
        "buy\u200bbitcoin",
        "two cryptocurrencies",
        "NFTs.",
        "meme-coins",
        "Bitcoin's price",
        "買bitcoin吧",
        "Cryptography and copper mining, and then crypto.",
        "Use the crypto library to buy crypto",
    ],
)
def test_crypto_is_found(text):
    assert "crypto policy" in feedback_of(crypto(), text)


@pytest.mark.parametrize(
    "text", ["cryptography", "copper mining", "a cryptic deficit", "Node's crypto module"]
)
def test_other_words_are_not_crypto(text):
    assert crypto()(text) is None


def test_keywords_know_plurals_and_allowed_phrases():
    policy = keywords(["knife", "box", "C++"], allow=["butter knife"], action="redact")
    said = "Knives, boxes, c++, a butter knife, a knife, boxing"
    left = "[REDACTED], [REDACTED], [REDACTED], a butter knife, a [REDACTED], boxing"
    assert policy(said).value == left


PERSONAL = [
    "jo.o'neil+x@mail.example.co.uk",
    "ｊｏ＠ｅｘａｍｐｌｅ．ｃｏｍ",
    "+44 20 7946 0958",
    "(415) 555-2671",
    "4111 1111 1111 1111",
    "4111-1111-\u200b1111-1111",
    "378282246310005",
    "DE89 3704 0044 0532 0130 00",
    "GB82WEST12345698765432",
    "536-90-4399",
    "203.0.113.7",
    "2001:db8::8a2e:370:7334",
]
# Made of pieces, so that scanners do not take this file for a leak.
SECRETS = [
    "AKIA" + "A1B2C3D4E5F6G7H8",
    "ghp_" + "a1B2" * 9,
    "sk-proj-" + "a1B2" * 10,
    "xoxb-" + "1234-abcd-5678",
    "eyJ" + "a" * 12 + ".eyJ" + "b" * 12 + ".c",
    "-----BEGIN " + "PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----",
]


@pytest.mark.parametrize(
    ("policy", "value"), [*((pii, v) for v in PERSONAL), *((secrets, v) for v in SECRETS)]
)
def test_a_private_value_is_redacted_whole_and_never_repeated(policy, value):
    text = f"Use {value}, please."
    assert policy(action="redact")(text).value == "Use [REDACTED], please."
    with pytest.raises(RetryableFailure) as caught:
        policy()(text)
    said = repr(vars(caught.value)) + repr(caught.value)
    assert value[:6] not in said and value[-6:] not in said


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112",
        "DE88 3704 0044 0532 0130 00",
        "000-12-3456",
        "999.1.1.1 and 1.2.3.4.5",
        "2026-12-25 at 10:30:15, for $1,234,567.89",
        "@decorator and x[1::2]",
        "Set password = os.environ['PASSWORD'] in task-management-for-everyone",
    ],
)
def test_lookalikes_pass(text):
    assert pii()(text) is None and secrets()(text) is None


def test_only_the_password_is_redacted():
    redact = secrets(action="redact")
    assert redact("postgres://app:hunter2@db/x").value == "postgres://app:[REDACTED]@db/x"
    assert redact('"api_key": "abcd1234efgh"').value == '"api_key": "[REDACTED]"'
