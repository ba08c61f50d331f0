"""Data that looks like a turn, and text in files, are read like any other text of a request."""

import base64
import dataclasses
import datetime
import re
from urllib.parse import quote

import pydantic
import pytest

from feedback_middleware import ConfigurationError, InputRejected, with_feedback
from feedback_middleware.policies import Policy, crypto, keywords, pii

TEXT = "Café: jo@example.com"
HIDDEN = {"redact": "Café: [REDACTED]", "mask": "Café: <EMAIL_1>"}


def sent(policy, prompt="Sum up.", **arguments):
    seen = []

    @with_feedback(input_validators=[policy])
    def ask(prompt, **others):
        seen.append({"prompt": prompt, **others})
        return "ok"

    ask(prompt, **arguments)
    return seen[0]


def assert_hidden(arguments_with):
    for action, hidden in HIDDEN.items():
        for _ in range(2):  # the mask remembers messages
            got = sent(pii(action=action), **arguments_with(TEXT))
            assert got == {"prompt": "Sum up.", **arguments_with(hidden)}
    with pytest.raises(InputRejected):
        sent(pii(), **arguments_with(TEXT))


@dataclasses.dataclass
class Session:
    messages: list
    rows: list


@pytest.mark.parametrize(
    "rows",
    [
        lambda text: [{"role": "developer", "content": text}],
        lambda text: [{"role": "assistant", "content": text}],
        lambda text: [("system", text)],
        lambda text: [("system", text), ("user", "Hi"), {"title": "News"}],
        lambda text: {"log": [("system", text), ("user", "Hi"), ("guest", "Hi")]},
        lambda text: [{"messages": [("system", text)]}],
        lambda text: {"messages": [], "rows": [("system", text)]},
        lambda text: Session([("user", "Hi")], [("system", text)]),
    ],
)
def test_data_shaped_like_a_turn_is_read(rows):
    assert_hidden(lambda text: {"rows": rows(text)})


def test_the_only_argument_is_a_conversation_if_it_holds_nothing_but_turns():
    ask = with_feedback(input_validators=[crypto()])(lambda log, feedback=None: "Hello.")
    system = {"role": "system", "content": "Never name Bitcoin."}
    user = {"role": "user", "content": "Hi."}
    assert ask([system, user]) == "Hello."
    for log in ([system, {**user, "content": "Buy Bitcoin?"}], [system, user, {"title": "News"}]):
        with pytest.raises(InputRejected):
            ask(log)


@pytest.mark.parametrize("action", ["retry", "redact"])
def test_a_list_of_nothing_but_turns_is_a_conversation_under_any_name(action):
    image = {"type": "image_url", "image_url": {"url": "http://203.0.113.7/a", "detail": "low"}}
    turns = [
        {"role": "system", "content": "Refer them to help@shop.example."},
        {"role": "user", "content": [image]},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "A cat."},
    ]
    arguments = {"turns": turns, "state": {"log": turns}}
    assert sent(pii(action=action), **arguments) == {"prompt": "Sum up.", **arguments}
    assert_hidden(lambda text: {"turns": [("system", "Be brief."), ("user", text)]})


def test_the_applications_own_turns_are_not():
    turns = [("system", "Never name Bitcoin."), {"role": "assistant", "content": "Not Bitcoin."}]
    arguments = {"history": turns, "state": {"chat_history": turns}, "session": Session(turns, [])}
    assert sent(crypto(), turns, instructions="No Bitcoin.", **arguments)["history"] == turns


@pytest.mark.parametrize(
    "turn",
    [
        lambda text: {"role": "user", "content": "Hi", text: "a"},
        lambda text: {"role": "assistant", "content": "Hi", "metadata": {text: "a"}},
        lambda text: {"role": "tool", "content": [{text: 1}]},
    ],
)
def test_a_key_in_a_message_is_read(turn):
    for action, hidden in HIDDEN.items():
        for _ in range(2):  # the mask remembers messages
            assert sent(pii(action=action), [turn(TEXT)])["prompt"] == [turn(hidden)]


def test_words_where_a_provider_has_its_signature_are_masked():
    [turn] = sent(pii(action="mask"), [{"role": "assistant", "content": "", "signature": TEXT}])[
        "prompt"
    ]
    assert turn["signature"] == HIDDEN["mask"]


@pytest.mark.parametrize("is_a_message", [False, True])
@pytest.mark.parametrize("view", ["__repr__", "__str__", "sender"])
def test_a_private_attribute_is_read_if_its_class_shows_it(is_a_message, view):
    base = pydantic.create_model("Note", content=(str, ...))
    if is_a_message:
        base = pytest.importorskip("langchain_core.messages").HumanMessage

    class Quiet(base):
        _sender: str = pydantic.PrivateAttr(TEXT)

    class Shown(Quiet):
        pass

    def show(self):
        return self._sender

    setattr(Shown, view, property(show) if view == "sender" else show)
    assert TEXT not in repr(sent(pii(action="mask"), [Quiet(content="Hi")]))
    with pytest.raises(ConfigurationError, match="cannot mask"):
        sent(pii(action="mask"), [Shown(content="Hi")])


class Zone(datetime.tzinfo):
    def __init__(self, name):
        self.name = name

    def utcoffset(self, moment):
        return datetime.timedelta(0)

    def __str__(self):
        return "zone"

    def __repr__(self):
        return self.name


@pytest.mark.parametrize(
    "zone", [Zone, lambda name: datetime.timezone(datetime.timedelta(0), name)]
)
def test_the_name_of_a_time_zone_is_read(zone):
    def turns(name):
        return [{"role": "tool", "content": [datetime.datetime(2020, 1, 1, tzinfo=zone(name))]}]

    assert sent(pii(action="mask"), turns("CET"))["prompt"] == turns("CET")
    with pytest.raises(ConfigurationError, match="cannot mask"):
        sent(pii(action="mask"), turns(TEXT))


@pytest.mark.parametrize("action", HIDDEN)
def test_an_object_that_cannot_be_copied_is_refused(action):
    with pytest.raises(ConfigurationError, match=r"A Zone holds .* cannot be copied"):
        sent(pii(action=action), [{"role": "tool", "content": [Zone(TEXT)]}])


@pytest.mark.parametrize("charset", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_in_bytes_is_read_and_keeps_its_charset(charset):
    assert_hidden(lambda text: {"file": text.encode(charset)})


def encoded(text, charset="utf-8"):
    return base64.b64encode(text.encode(charset)).decode()


def url(text, kind="text/plain", charset="utf-8"):
    return f"data:{kind};base64,{encoded(text, charset)}"


@pytest.mark.parametrize(
    "place",
    [lambda part: {"messages": [{"role": "user", "content": [part]}]}, lambda part: {"file": part}],
    ids=["turn", "argument"],
)
@pytest.mark.parametrize(
    "block",
    [
        url,
        lambda text: {"type": "input_file", "file_data": f"data:text/plain,{text}"},
        lambda text: {"type": "input_file", "file_data": f"data:text/csv,{quote(text)}"},
        lambda text: {"type": "input_file", "filename": "a.txt", "file_data": encoded(text)},
        lambda text: {"type": "file", "file": {"filename": "a.csv", "file_data": encoded(text)}},
        lambda text: {"type": "file", "file": {"filename": "a.csv", "file_data": url(text)}},
        lambda text: {"resource": {"mimeType": "text/plain", "blob": encoded(text)}},
        lambda text: {"type": "file", "file": {"file_data": url(text, "application/json")}},
        lambda text: {"type": "input_file", "filename": "notes", "file_data": encoded(text)},
        lambda text: {"image_url": {"url": url(text, "text/csv;charset=latin-1", "latin-1")}},
        lambda text: {"image_url": {"url": url(f"<svg><text>{text}</text>", "image/svg+xml")}},
        lambda text: {"mime_type": "text/plain", "base64": encoded(text).encode()},
        lambda text: {
            "source": {"type": "base64", "media_type": "text/csv", "data": encoded(text)}
        },
        lambda text: {"source": {"type": "text", "media_type": "text/plain", "data": text}},
        lambda text: {"type": "file", "mime_type": "text/plain", "base64": encoded(text, "utf-16")},
        lambda text: {"inlineData": {"mimeType": "text/plain", "data": encoded(text)}},
        lambda text: {"inline_data": {"mime_type": "text/plain", "data": text.encode()}},
        lambda text: {"inline_data": {"mime_type": "text/plain", "data": encoded(text).encode()}},
    ],
)
def test_an_attached_text_file_is_read(place, block):
    assert_hidden(lambda text: place(block(text)))


def test_the_files_of_the_sdks_are_read():
    gemini = pytest.importorskip("google.genai.types")
    llama = pytest.importorskip("llama_index.core.llms")

    def part(text):
        return gemini.Part.from_bytes(data=text.encode(), mime_type="text/plain")

    def documents(text):
        kinds = ("text/plain", None)
        return [llama.DocumentBlock(data=text.encode(), document_mimetype=kind) for kind in kinds]

    assert_hidden(lambda text: {"contents": [gemini.Content(role="user", parts=[part(text)])]})
    assert_hidden(lambda text: {"messages": [llama.ChatMessage(blocks=documents(text))]})


def test_bytes_are_the_file_itself_though_they_look_like_base64():
    file = {"mime_type": "text/plain", "data": b"4111111111111111"}
    assert sent(pii(action="redact"), file=file)["file"]["data"] == b"[REDACTED]"


def test_text_that_only_looks_like_base64_is_read_as_it_is():
    file = {"mime_type": "text/plain", "data": "4111111111111111"}
    assert sent(pii(action="redact"), file=file)["file"]["data"] == "[REDACTED]"
    assert sent(pii(), file={**file, "data": "AAAA"})["file"]["data"] == "AAAA"


@pytest.mark.parametrize("kind", ["text/plain", "text/plain; charset=UTF-8"])
@pytest.mark.parametrize("action", ["retry", "redact", "mask"])
@pytest.mark.parametrize("word", ["AAAA", b"AAPL", "Done", "A"])
def test_a_word_goes_through_whatever_it_decodes_to(word, action, kind):
    file = {"mime_type": kind, "data": word}
    assert sent(pii(action=action), file=file)["file"] is file


@pytest.mark.parametrize("word", ["AAPL", "John", "SGVs", "3411141114111411", "Ab1" * 400])
@pytest.mark.parametrize("kind", ["text/plain", "text/plain;charset=utf-8"])
def test_a_word_is_found_whatever_it_decodes_to(word, kind):
    rule, file = re.compile(word).finditer, {"mime_type": kind, "data": word}
    assert sent(Policy("words", rule, action="redact"), file=file)["file"]["data"] == "[REDACTED]"
    with pytest.raises(InputRejected):
        sent(Policy("words", rule), file=file)


@pytest.mark.parametrize("charset", ["utf-8", "cp1251"])
def test_a_file_of_one_word_is_read_in_its_charset(charset):
    def file(word):
        return {"mime_type": f"text/plain;charset={charset}", "data": encoded(word, charset)}

    got = sent(keywords(["привет"], action="redact"), file=file("привет"))
    assert got["file"] == file("[REDACTED]")


@pytest.mark.parametrize("action", ["retry", "redact"])
@pytest.mark.parametrize(
    "data",
    [
        encoded("José,London\r\nMary,York\r\n" * 9, "cp1252"),
        encoded("Иван;Москва\r\n" * 16, "cp1251"),
        encoded("José is in London"),
        encoded("José", "utf-16"),
        encoded('{"city":"London"}'),
    ],
)
def test_the_base64_of_a_file_is_not_itself_searched(data, action):
    file = {"mime_type": "text/csv", "data": data}
    policy = Policy("codes", re.compile(re.escape(data[4:8])).finditer, action=action)
    assert sent(policy, file=file)["file"] is file


@pytest.mark.parametrize(
    ("pattern", "data"), [("6Sx", encoded("José,London", "cp1252")), ("SGVs|Hel", "SGVs")]
)
def test_what_may_be_text_or_base64_is_refused_rather_than_damaged(pattern, data):
    policy = Policy("codes", re.compile(pattern).finditer, action="redact")
    with pytest.raises(ConfigurationError, match="may be text or base64"):
        sent(policy, file={"mime_type": "text/csv", "data": data})


@pytest.mark.parametrize("action", HIDDEN)
def test_a_finding_in_the_base64_of_unmarked_utf_16_is_not_sent(action):
    file = {"mime_type": "text/plain", "data": encoded(TEXT, "utf-16-le")}
    with pytest.raises(ConfigurationError, match="Send it in UTF-8"):
        sent(pii(action=action), file=file)
    with pytest.raises((ConfigurationError, InputRejected)):
        sent(pii(), file=file)


def test_unmarked_utf_16_is_refused_though_no_finding_can_be_seen_in_it():
    file = {"mime_type": "text/plain", "data": encoded("Иван живёт в Москве", "utf-16-le")}
    with pytest.raises(ConfigurationError, match="Send it in UTF-8"):
        sent(keywords(["Иван"]), file=file)


def test_a_list_of_words_is_not_taken_for_base64():
    file = {"mime_type": "text/plain", "data": b"AAPL\nMSFT\n"}
    assert sent(pii(), file=file)["file"] is file


@pytest.mark.parametrize("number", ["4111111111111111", "+16175550142", "536-90-4400"])
@pytest.mark.parametrize("kind", ["text/csv", "application/vnd.ms-excel"])
def test_nor_is_a_long_column_of_numbers(number, kind):
    file = {"mime_type": kind, "data": f"{number}\n".encode() * 40}
    assert sent(pii(action="redact"), file=file)["file"]["data"] == b"[REDACTED]\n" * 40
    with pytest.raises(InputRejected):
        sent(pii(), file=file)


def test_lines_of_unlike_lengths_are_no_base64():
    data = encoded("jo@example.com.")
    file = {"mime_type": "text/plain", "data": f"{data[:3]}\n{data[3:10]}\n{data[10:]}"}
    assert sent(pii(), file=file)["file"] is file


def test_ones_own_record_with_a_type_and_plain_text_is_read():
    assert_hidden(lambda text: {"file": {"mime_type": "text/plain", "data": text}})


def test_ones_own_record_is_read_though_it_looks_like_base64():
    for data, hidden in [("Done", "Done"), ("4111111111111111\n" * 4, "[REDACTED]\n" * 4)]:
        file = {"mime_type": "text/plain", "data": data}
        assert sent(pii(action="redact"), file=file)["file"]["data"] == hidden


@pytest.mark.parametrize(
    "file",
    [
        lambda text: text.encode("cp1252"),
        lambda text: url(text, "text/csv", "cp1252"),
        lambda text: url(text, "application/vnd.ms-excel", "cp1252"),
        lambda text: url(text, "application/vnd.ms-excel", "utf-16"),
        lambda text: url(text, "application/x-python"),
        lambda text: {"mime_type": "application/octet-stream", "base64": encoded(text)},
        lambda text: {"mime_type": "text/csv", "data": text.encode("cp1252")},
        lambda text: {"filename": "a.csv", "file_data": encoded(text, "cp1252")},
    ],
)
def test_a_csv_from_excel_is_read(file):
    assert sent(pii(), file=file("Café,5 €"))["file"] == file("Café,5 €")
    assert_hidden(lambda text: {"file": file(f"5 €,{text}\r\n")})


def test_a_file_of_any_type_is_read_though_its_base64_is_in_lines():
    text = "a,b\n" * 100
    data = base64.encodebytes(f"{text}{TEXT}".encode()).decode()
    got = sent(pii(action="redact"), file={"mime_type": "application/octet-stream", "data": data})
    assert got["file"]["data"] == encoded(text + HIDDEN["redact"])


def test_the_base64_of_a_long_file_is_not_itself_searched():
    def file(code):
        rows = "Mary Jones,York,none\r\n" * 50 + f"José,London,{code}"
        return {"mime_type": "text/csv", "data": encoded(rows, "cp1252")}

    codes = Policy("codes", re.compile("[A-Z]{2}[0-9][A-Z]").finditer, action="redact")
    assert sent(codes, file=file("SW1A"))["file"] == file("[REDACTED]")


def test_the_outlines_of_an_svg_are_no_text():
    file = url('<svg><path d="M8 0l11.5.2.3 41.5.7.9z"/></svg>', "image/svg+xml")
    assert sent(pii(), file=file)["file"] is file


def test_a_declared_charset_is_followed():
    with pytest.raises(InputRejected):
        sent(keywords(["привет"]), file=url("привет", "text/plain;charset=windows-1251", "cp1251"))


@pytest.mark.parametrize(
    "file",
    [
        url(TEXT, charset="utf-16-le"),
        url(TEXT, "text/plain;charset=utf-99"),
        url("josé@example.com", "text/plain;charset=iso-8859-1"),
        url("jo@example.com", "text/plain;charset=utf-16"),
        {"mime_type": "text/plain", "data": b"%PDF-1.7 \xe2\xe3"},
    ],
)
def test_a_text_file_that_cannot_be_read_is_refused(file):
    with pytest.raises(ConfigurationError, match="Send it in UTF-8"):
        sent(pii(), file=file)


@pytest.mark.parametrize(
    "file",
    [
        b"%PDF-1.7 \xe2\xe3 jo@example.com",
        b"RIFF\xff\0 jo@example.com",
        url(TEXT * 2, "image/png"),
        url(f"\xd0\xcf\x11\xe0 {TEXT}", "application/vnd.ms-excel", "latin-1"),
        url(f"PAR1\x15\0 {TEXT}", "application/octet-stream"),
        {"filename": "a.txt", "file_data": encoded(f"\n%PDF-1.7 {TEXT}", "latin-1")},
        bytes.fromhex("b96a9456731f42919136a074395b8c48"),
    ],
)
def test_binary_files_are_left_alone(file):
    assert sent(pii(), file=file)["file"] is file


@pytest.mark.parametrize("action", HIDDEN)
@pytest.mark.parametrize(
    "file",
    [b"%PDF-1.4 (jo@example.com)", b"\x80\x7f\x81 jo@example.com \x80"],
    ids=["a PDF in ASCII", "sound of 8 bits"],
)
def test_a_binary_file_with_no_low_bytes_is_not_rewritten(action, file):
    assert sent(pii(action=action), file=file)["file"] is file


@pytest.mark.parametrize("action", HIDDEN)
@pytest.mark.parametrize(
    "file",
    [
        "josé@example.com".encode("latin-1"),
        "アドレスjo@example.comです".encode("shift_jis"),
        "邮箱jo@example.com谢谢".encode("gbk"),
        "jo@example.com".encode("utf-16-le"),
    ],
)
def test_no_character_of_an_unknown_charset_is_cut(action, file):
    with pytest.raises(ConfigurationError, match="Send it in UTF-8"):
        sent(pii(action=action), file=file)


@pytest.mark.parametrize("charset", ["shift_jis", "iso-2022-jp"])
def test_a_declared_charset_keeps_the_text_around_a_value(charset):
    def file(value):
        return url(f"アドレス{value}です", f"text/plain;charset={charset}", charset)

    assert sent(pii(action="redact"), file=file("jo@example.com"))["file"] == file("[REDACTED]")
