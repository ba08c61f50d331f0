"""What never reaches the file of cases, and what must reach it whole."""

import base64
import dataclasses
import functools
import json
import random
import re
import string
import subprocess
import sys
import threading
from pathlib import Path
from typing import Annotated

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typing_extensions import TypeAliasType, TypedDict

from feedback_middleware import with_feedback
from feedback_middleware.policies import Policy, pii, secrets
from feedback_middleware.replay import replay, save_cases
from feedback_middleware.validators import conforms_to, parse_as
from tests.replay.samples import GOOD, echoing, lines_in
from tests.samples import completion

CARD = "4111 1111 1111 1111"


@dataclasses.dataclass
class Holder:
    content: object
    other: object = None


class Login(pydantic.BaseModel):
    """Each field is a credential, though not by every name that it has."""

    password: str = pydantic.Field("", alias="pw")
    word: str = pydantic.Field("", alias="apiKey")
    shown: str = pydantic.Field("", serialization_alias="X-Auth")
    chosen: str = pydantic.Field(
        "", validation_alias=pydantic.AliasChoices("c", pydantic.AliasPath("in", "token", 0))
    )


class Account(pydantic.BaseModel):
    owner: str = pydantic.Field(alias="ownerName")
    logins: list[Login] = []
    door: pydantic.SecretStr | None = None


def in_base64(content):
    return base64.b64encode(content).decode()


NOISE = random.Random(0).randbytes(1200)
RUN = in_base64(NOISE)


def saved(path, answer="bad", default="", options=None, **arguments):
    """The case of one rejected call. `default` is that of a parameter that is not given."""

    @with_feedback(validators=[GOOD], max_attempts=1, on_finish=save_cases(path), **options or {})
    def ask(prompt="Hi", system=default, feedback=None, **others):
        return answer

    path.unlink(missing_ok=True)
    ask.full(**arguments)
    [case] = lines_in(path)
    return case


def all_text_in(data):
    """As it is written, and as whoever parses it again would read it."""
    if isinstance(data, dict):
        if data.get("$python") == "base64":
            return base64.b64decode(data["$value"]).decode(errors="replace")
        data = [*data, *data.values()]
    if isinstance(data, list):
        return "\n".join(map(all_text_in, data))
    text = str(data)
    return f"{text}\n{text.encode('ascii', 'replace').decode('unicode_escape', 'replace')}"


def escaped(text):
    return "".join(f"\\u{ord(letter):04x}" for letter in text)


def masking(value):
    rule = Policy("code", lambda text: [value] * (f"Code {value}." in text), action="mask")
    return {"input_validators": [rule]}


#: Each makes a value private in its own way, and gives the call's arguments.
SOURCES = [
    lambda v: {"default": f"Code {v}.", "options": masking(v)},
    lambda v: {"prompt": f"Code {v}.", "options": masking(v)},
    lambda v: {"api_key": v},
    lambda v: {"default": {"db_password": v}},
    lambda v: {"config": Holder([{"clientSecret": v}])},
    lambda v: {"deps": Holder(threading.Lock(), {"token": v.encode()})},
    lambda v: {"extra_headers": {"X-Api-Key": v}},
    lambda v: {"headers": [("Authorization", v)]},
    lambda v: {"params": [("page", "2"), ("api_key", v)]},
    lambda v: {"env": [{"name": "DB_PASSWORD", "value": v}]},
    lambda v: {"form": {b"password": v.encode()}},
    lambda v: {"api_keys": [v]},
    lambda v: {"config": {"secrets": {"bank": v}}},
    lambda v: {"note": json.dumps({"login": {"password": v}})},
    lambda v: {"note": json.dumps({"login": json.dumps({"password": v})})},
    lambda v: {"note": json.dumps({"password": v, "more": "cut off"})[:-5]},
    lambda v: {"login": Login(pw=v)},
    lambda v: {"login": Login(apiKey=v)},
    lambda v: {"login": [Login(shown=v)]},
    lambda v: {"default": Login(c=v)},
    lambda v: {"response_format": Account, "note": json.dumps({"logins": [{"pw": v}]})},
    lambda v: {"tools": [Account], "note": {"door": v}},
    lambda v: {"tools": [{"properties": {"password": {"type": "string", "default": v}}}]},
]
#: Each puts a text somewhere, in an argument or an answer.
PLACES = [
    lambda t: t,
    lambda t: f"See x{t}y, please.",
    lambda t: {"a": [t.upper()]},
    lambda t: {t: 1},
    lambda t: {7: (t,)},
    lambda t: Holder(t),
    lambda t: t.encode(),
    lambda t: [int(t) if t.isdecimal() else t],
    lambda t: json.dumps({"to": t}),
    lambda t: f'An odd " quote: {{"to": "{escaped(t)}',
    lambda t: f"{RUN}{t}{RUN}",
    lambda t: f"{RUN}{t}{RUN}".encode(),
    lambda t: {"data": f"{RUN}{t}{RUN}", "url": f"{RUN}{t}{RUN}"},
    lambda t: {"type": "text", "media_type": "text/plain", "data": f"{RUN}{t}{RUN}"},
    lambda t: f"{RUN[:76]}\n" * 20 + t + f"\n{RUN[:76]}" * 20,
    lambda t: f"data:image/png;base64,{RUN}\n{t}",
    lambda t: [NOISE + t.encode() + NOISE],
    lambda t: completion(t),
    lambda t: completion(None, calls=[("send", f'{{"to": "{escaped(t)}"}}')]),
    lambda t: completion([{"type": "text", "text": part} for part in (t[:5], t[5:])]),
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@settings(
    max_examples=400,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    seed=st.integers(0, 2**32),
    alphabet=st.sampled_from([string.ascii_letters, string.digits, "abcXYZ123 -_/+é'\"\\"]),
    source=st.sampled_from(SOURCES),
    in_argument=st.sampled_from(PLACES),
    in_answer=st.sampled_from(PLACES),
    start=st.integers(0, 8),
    length=st.integers(8, 24),
)
def test_no_eight_characters_of_a_masked_value_or_a_credential_reach_the_file(
    path, seed, alphabet, source, in_argument, in_answer, start, length
):
    value = "".join(random.Random(seed).choices(alphabet, k=24))
    part = value[start : start + length]
    case = saved(path, in_answer(part), other=in_argument(part), **source(value))
    text = all_text_in(case).lower()
    assert not [at for at in range(17) if value[at : at + 8].lower() in text]


@pytest.mark.parametrize("options", [{}, {"input_validators": [pii(kinds=["email"])]}])
def test_personal_data_is_replaced_though_the_function_does_not_look_for_it(path, options):
    case = saved(path, f"bad {CARD}", options=options, prompt=f"Card {CARD}")
    assert (case["input"]["prompt"], case["answers"][0]["text"]) == (
        "Card <CARD_1>",
        "bad <CARD_1>",
    )


def test_without_redact_only_personal_data_stays(path):
    echoing(on_finish=save_cases(path, redact=False)).full(f"{CARD} password: hunter2hunter2")
    assert lines_in(path)[0]["input"] == {"prompt": f"{CARD} password: <SECRET_1>"}


WITHOUT_THE_EXTRA = """
import sys
sys.modules["stdnum"] = sys.modules["phonenumbers"] = None
from feedback_middleware.replay import save_cases
from tests.replay.samples import echoing

echoing(on_finish=save_cases(sys.argv[1], redact=False)).full("bad")
save_cases(sys.argv[1])
"""


def test_without_the_extra_the_user_must_choose(path):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA, str(path)]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert re.search(r"MissingExtraError: .*\[pii\].*redact=False", ended.stderr)
    assert len(lines_in(path)) == 1


def test_a_masked_secret_of_a_default_is_replaced_where_the_answer_repeats_it(path):
    options = {"input_validators": [secrets(action="mask")]}
    case = saved(path, "It is <SECRET_1>.", "password: hunter2hunter2", options)
    assert case["answers"][0]["text"] == "It is <SECRET_1>."


@pytest.mark.parametrize("password", ["plum", "correct horse", "hunter2hunter2"])
def test_a_password_in_a_tools_arguments_is_replaced_and_they_stay_json(path, password):
    answer = completion(None, calls=[("log_in", json.dumps({"user": "jo", "password": password}))])
    case = saved(path, answer, prompt=[answer["choices"][0]["message"]])
    arguments = case["input"]["prompt"][0]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(arguments) == {"user": "jo", "password": "<SECRET_1>"}
    assert password not in path.read_text()


@pytest.mark.parametrize(
    "text",
    [
        "See https://example.org/a?page=2&token=%s#top",
        "See https://example.org/a?key=%s",
        "It gave {'api_key': '%s', 'n': 1}",
    ],
)
def test_a_credential_in_a_url_or_a_printed_dict_is_replaced(path, text):
    case = saved(path, prompt=text % "plumqzvorkatwix")
    assert case["input"]["prompt"] == text % "<SECRET_1>"


@dataclasses.dataclass
class Session:
    login: Login
    number: int


class Entry(TypedDict):
    password: Annotated[str, pydantic.Field(alias="pw")]
    number: int


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (Session, '{"login": {"pw": "%s"}}'),
        (Entry, '{"pw": "%s"}'),
        (TypeAliasType("Sessions", list[Session]), '[{"login": {"pw": "%s"}}]'),
    ],
)
def test_an_alias_is_known_in_any_type_that_is_parsed(path, kind, answer):
    case = saved(path, answer % "plumqzvorkatwix", options={"extract": parse_as(kind)})
    assert case["answers"][0]["text"] == answer % "<SECRET_1>"


@pytest.mark.parametrize(
    ("options", "owner"),
    [
        ({"validators": [conforms_to(Account), GOOD]}, "Jo"),
        ({"validators": [conforms_to(Account), GOOD]}, None),
        ({"validators": [GOOD], "extract": parse_as(Account)}, "Jo"),
        ({"validators": [GOOD], "extract": parse_as(Account)}, None),
    ],
)
def test_an_answer_that_spells_a_credential_by_its_alias_loses_it(path, options, owner):
    answer = {"ownerName": owner, "logins": [{"pw": "plum"}], "door": "open sesame"}
    ask = with_feedback(max_attempts=1, on_finish=save_cases(path), **options)
    ask(lambda prompt: json.dumps(answer)).full("Hi")
    hidden = {**answer, "logins": [{"pw": "<SECRET_1>"}], "door": "<SECRET_2>"}
    assert json.loads(lines_in(path)[0]["answers"][0]["text"]) == hidden


def test_an_annotation_tells_the_aliases_of_plain_data(path):
    @with_feedback(validators=[GOOD], max_attempts=1, on_finish=save_cases(path))
    def ask(prompt, login: Login | None):
        return "bad"

    ask.full("Hi", {"pw": "plum", "user": "jo"})
    assert lines_in(path)[0]["input"]["login"] == {"pw": "<SECRET_1>", "user": "jo"}


def test_two_texts_side_by_side_are_not_always_a_name_and_its_value(path):
    data = {"required": ["password", "username"], "turns": [("I lost my password", "Reset it.")]}
    assert saved(path, data=data)["metadata"]["altered"] == []


def replayed(path, **fixed):
    """The arguments that a replay gives, and what it says."""
    seen = {}

    @with_feedback()
    def ask(prompt="Hi", feedback=None, **others):
        seen.update(others)
        return "good"

    return seen, str(replay(functools.partial(ask, **fixed), path))


def test_a_schema_is_no_credential_and_a_replay_names_what_was_altered(path):
    properties = {
        "page_token": {"type": ["string", "null"], "description": "The next page."},
        "password": {"anyOf": [{"type": "string"}], "title": "Password"},
        "headers": {"type": "object"},
        "auth": {"$ref": "#/$defs/Auth"},
    }
    tools = [{"name": "list", "parameters": {"type": "object", "properties": properties}}]
    config = {"credentials": {"type": "service_account"}}
    case = saved(path, tools=tools, config=config, api_key="plainword")
    seen, said = replayed(path)
    assert seen == {"tools": tools, "config": {"credentials": None}}
    assert f"'config' was altered to hide a private value in 1 case: {case['id']}" in said
    assert "'api_key' was not saved" in said and "'tools'" not in said
    assert "altered" not in replayed(path, config=config)[1]


@pytest.mark.parametrize("size", [900_000, 14_000_000])
@pytest.mark.parametrize(
    "form",
    [
        bytes,
        lambda pdf: base64.b64encode(pdf).decode(),
        lambda pdf: base64.encodebytes(pdf).decode(),
        lambda pdf: {"url": f"data:application/pdf;base64,{base64.b64encode(pdf).decode()}"},
    ],
)
def test_media_is_never_scanned_and_comes_back_whole(path, size, form):
    document, read = form(b"%PDF-1.7\n" + random.Random(0).randbytes(size)), []
    policy = Policy("reader", lambda text: read.append(len(text)) or [], private=True)
    ask = with_feedback(validators=[GOOD, policy], max_attempts=1, on_finish=save_cases(path))
    ask(lambda prompt, document: "bad").full(f"Card {CARD}", document)
    seen, said = replayed(path)
    assert seen == {"document": document} and "'document'" not in said
    assert 0 < max(read) < 100


def test_media_in_an_answer_is_saved_once(path):
    image = b"\x89PNG" + bytes(5000)
    [answer] = saved(path, {"caption": "bad", "image": image})["answers"]
    assert base64.b64decode(answer["response"]["image"]["$value"]) == image
    assert len(answer["text"]) < 100


def test_a_case_over_the_limit_is_logged_and_not_saved(path, caplog):
    ask = with_feedback(validators=[GOOD], max_attempts=1, on_finish=save_cases(path))
    ask(lambda prompt, document: "bad").full("Hi", b"%PDF-" + bytes(15_000_000))
    assert "over the limit of 20 MB" in caplog.text and not path.exists()


@pytest.mark.parametrize(
    "document",
    [
        {"type": "base64", "media_type": "image/png", "data": RUN},
        {"inline_data": {"mime_type": "audio/pcm", "data": NOISE}},
        {"type": "audio", "mime_type": "audio/pcm", "base64": RUN},
        {"type": "input_file", "file_data": RUN},
        {"input_audio": {"data": RUN, "format": "wav"}},
        {"audio": {"id": "a", "data": RUN, "transcript": "Hi", "expires_at": 1}},
        {"text": "Hi", "thought_signature": b"\xfe" + NOISE[:40]},
        {"images": [in_base64(b"\xff\xd8\xff\xe0" + NOISE)]},
        base64.urlsafe_b64encode(b"\0\0\0\x18ftypmp42" + NOISE).decode(),
        in_base64(b"RIFF\n\0\0\0WAVE" + NOISE + b"1").encode(),
        b"PK\3\4" + NOISE,
    ],
    ids=lambda document: repr(document)[:30],
)
def test_media_is_known_by_its_field_or_its_signature(path, document):
    read = []
    policy = Policy("reader", lambda text: read.append(len(text)) or [], private=True)
    ask = with_feedback(validators=[GOOD, policy], max_attempts=1, on_finish=save_cases(path))
    ask(lambda prompt, document: "bad").full(f"Card {CARD}", document)
    assert replayed(path)[0] == {"document": document} and max(read) < 100


def test_unknown_binary_data_is_kept_only_where_nothing_is_private(path):
    saved(path, sound=NOISE)
    assert replayed(path)[0] == {"sound": NOISE}
    saved(path, sound=NOISE, api_key="plainword")
    seen, said = replayed(path)
    assert seen == {"sound": None} and "'sound' was altered" in said


def test_what_only_looks_like_media_is_text(path):
    token, cards = "A1b2" * 400, "\n".join([CARD.replace(" ", "")] * 100)
    saved(path, token, session_token=token, cards=cards, key_file=f"sk-{'Zz9y' * 400}")
    assert not any(part in path.read_text() for part in ("A1b2", "4111 ", "41111111", "Zz9y"))
    case = saved(path, prompt=f"{RUN},mira@example.org,{RUN}")
    assert case["input"]["prompt"] == f"{RUN},<EMAIL_1>,{RUN}"


@pytest.mark.parametrize("separator", ["\n", ",data:image/png;base64,", "=="])
def test_files_that_are_joined_into_one_string_are_text(path, separator):
    pages = f"data:image/png;base64,{RUN}{separator}plumqzvorkatwix{separator}{RUN}"
    case = saved(path, prompt=pages, password="plumqzvorkatwix")
    assert case["input"]["prompt"] == pages.replace("plumqzvorkatwix", "<SECRET_1>")


def test_a_credential_that_is_joined_to_a_file_is_not_saved(path):
    photo = base64.encodebytes(b"\x89PNG" + NOISE[:1136]).decode()
    case = saved(path, prompt=photo + "plumqzvorkatwix", password="plumqzvorkatwix")
    assert "plumqzvo" not in all_text_in(case) and case["metadata"]["altered"] == ["prompt"]


def test_bytes_of_text_are_scanned_under_the_name_of_a_media_field(path):
    case = saved(path, upload={"name": "cards.csv", "file_data": f"card\n{CARD}\n".encode()})
    assert "<CARD_1>" in all_text_in(case) and "4111" not in all_text_in(case["input"])


def test_media_with_text_in_its_middle_is_not_saved(path, caplog):
    ask = echoing(max_attempts=1, on_finish=save_cases(path))
    ask.full(f"data:image/png;base64,{RUN}<mira@example.org>{RUN}")
    assert not path.exists() and "base64 only at its ends" in caplog.text


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize(
    ("block", "key", "prefix"),
    [
        ({"type": "input_file", "filename": "a.csv"}, "file_data", "data:text/csv;base64,"),
        ({"type": "input_file", "filename": "a.csv"}, "file_data", ""),
        ({"type": "file", "mime_type": "text/csv"}, "base64", ""),
    ],
)
def test_an_attached_file_of_text_is_no_media(path, block, key, prefix, rows):
    text = f"jo,{CARD},hunter-two-three\n" * rows
    file = block | {key: prefix + in_base64(text.encode())}
    case = saved(path, file=file, password="hunter-two-three")
    kept = base64.b64decode(case["input"]["file"][key].removeprefix(prefix)).decode()
    assert kept == "jo,<CARD_1>,<SECRET_1>\n" * rows and case["metadata"]["altered"] == ["file"]


def test_a_file_of_text_is_read_though_its_base64_is_wrapped(path):
    wrapped = base64.encodebytes(f"jo,{CARD}\n".encode() * 30).decode()
    case = saved(path, file={"type": "input_file", "filename": "a.csv", "file_data": wrapped})
    assert base64.b64decode(case["input"]["file"]["file_data"]) == b"jo,<CARD_1>\n" * 30


def test_what_stands_before_the_file_in_its_url_is_read_too(path):
    case = saved(path, file="data:text/csv;name=mira@example.org;base64,YSxi")
    assert case["input"]["file"] == "data:text/csv;name=<EMAIL_1>;base64,YSxi"
