"""A client is known by its package. Every other argument is read, or refused."""

import dataclasses
import io
import re
import types

import httpx
import pytest
import sqlalchemy
from sqlalchemy import orm
from starlette.datastructures import UploadFile
from starlette.requests import Request

from feedback_middleware import ConfigurationError, InputRejected, with_feedback
from feedback_middleware.policies import pii, secrets
from feedback_middleware.validators import has_fields

openai = pytest.importorskip("openai")
requests = pytest.importorskip("requests")
Document = pytest.importorskip("langchain_core.documents").Document

JO, KEY, URL = "jo.marsh@example.com", "sk-" + "a1B2" * 8, "http://10.1.2.3:8000"
every_action = pytest.mark.parametrize("action", ["block", "redact", "mask"])


def received(action, **arguments):
    """The arguments as the function gets them."""
    seen = {}

    @with_feedback(input_validators=[pii(action=action), secrets(action=action)])
    def ask(prompt, **others):
        seen.update(others)
        return "ok"

    ask("Hello", **arguments)
    return seen


def assert_read(action, address_in, **arguments):
    if action == "block":
        with pytest.raises(InputRejected):
            received(action, **arguments)
    else:
        seen = address_in(received(action, **arguments))
        assert re.search(r"\[REDACTED\]|<[A-Z]+_1>", seen) and "example" not in seen


class Order:
    def __init__(self):
        self.email = JO


@dataclasses.dataclass
class Record:
    email: str = JO


@every_action
@pytest.mark.parametrize("base", [Order, Record])
@pytest.mark.parametrize("method", ["execute", "invoke", "receive", "__enter__", "__call__"])
def test_a_method_does_not_make_a_client(action, base, method):
    order = type("Order", (base,), {method: lambda self: None})()
    assert_read(action, lambda seen: seen["order"].email, order=order)
    assert order.email == JO


@every_action
@pytest.mark.parametrize("name", ["api_key", "_api_key", "base_url"])
def test_nor_does_a_field(action, name):
    order = Order()
    setattr(order, name, "x1")
    assert_read(action, lambda seen: seen["order"].email, order=order)


@every_action
def test_a_subclass_of_a_frameworks_document_is_read(action):
    letter = type("Letter", (Document,), {"__module__": __name__})(JO)
    assert_read(action, lambda seen: seen["letter"].page_content, letter=letter)


class Base(orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    email: orm.Mapped[str]


@every_action
def test_a_row_is_read_even_after_a_commit_and_stays_as_it_is(action):
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(row := Customer(email=JO))
        session.commit()
        assert_read(action, lambda seen: seen["row"].email, row=row, db=session, engine=engine)
        assert not session.dirty
        session.commit()
        assert row.email == JO
    engine.dispose()


class Wrapper:
    def __init__(self):
        self.api_key, self.base_url = KEY, URL
        self.client = openai.OpenAI(api_key=KEY, base_url=URL)


@every_action
def test_clients_their_subclasses_and_a_wrapper_arrive_as_they_are(action):
    pytest.importorskip("pydantic_ai")
    from langchain_openai import ChatOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    wrapper = Wrapper()
    given = {
        "wrapper": wrapper,
        "resource": wrapper.client.chat.completions,
        "own": type("Own", (httpx.Client,), {})(base_url=URL),
        "chain": ChatOpenAI(api_key=KEY, base_url=URL),
        "model": OpenAIChatModel("m", provider=OpenAIProvider(api_key=KEY, base_url=URL)),
        "web": Request({"type": "http", "client": ("10.1.2.3", 80)}),
    }
    seen = received(action, **given)
    assert all(seen[name] is given[name] for name in given)


@pytest.mark.parametrize("action", ["redact", "mask"])
def test_a_wrapper_that_prints_its_key_is_refused_with_the_line_to_write(action):
    printing = dataclasses.make_dataclass("Llm", ["api_key"])(KEY)
    with pytest.raises(ConfigurationError, match=r"api_key: str = field\(repr=False\)"):
        received(action, llm=printing)
    quiet = dataclasses.make_dataclass("Llm", [("api_key", str, dataclasses.field(repr=False))])
    assert received(action, llm=quiet(KEY))["llm"].api_key == KEY


@every_action
@pytest.mark.parametrize(
    "value",
    [
        requests.Response(),
        types.SimpleNamespace(rows=iter([JO])),
        UploadFile(io.BufferedReader(io.BytesIO())),
    ],
)
def test_what_cannot_be_read_is_refused(action, value):
    with pytest.raises(ConfigurationError):
        received(action, value=value)


@every_action
@pytest.mark.parametrize("name", ["client", "thread", "options", "agent", "audio", "reasoning"])
def test_an_everyday_name_is_read_beside_a_model(action, name):
    assert_read(action, lambda seen: seen[name], model="gpt-4o", **{name: f"From {JO}"})
    assert_read(action, lambda seen: seen["config"][name], config={name: f"From {JO}"})


@every_action
def test_only_a_models_name_is_a_setting(action):
    assert_read(action, lambda seen: seen["model"].email, model=Order())
    assert_read(action, lambda seen: seen["model"], model=f"Ask {JO}")
    assert_read(action, lambda seen: seen["id"], model="gpt-4o", id="4111111111111111")
    for name in ("arn:aws:bedrock:us-east-1:415555267100:x/y", "claude-3-5-sonnet@20240620"):
        assert received(action, model=name) == {"model": name}


@every_action
@pytest.mark.parametrize("name", ["format", "functions", "stop"])
def test_words_under_the_name_of_a_setting_are_read(action, name):
    assert_read(action, lambda seen: seen[name], model="gpt-4o", **{name: f"From {JO}"})


@every_action
@pytest.mark.parametrize("role", ["user", "tool"])
def test_the_headers_of_a_turn_are_read(action, role):
    mail = {"role": role, "content": "Hi", "headers": {"From": JO}}
    assert_read(action, lambda seen: seen["mail"]["headers"]["From"], mail=mail)


@every_action
def test_an_id_that_was_added_to_a_persons_turn_is_read(action):
    turn = {"role": "user", "content": "Hi", "account_id": "GB82WEST12345698765432"}
    assert_read(action, lambda seen: seen["turn"]["account_id"], turn=turn)


@every_action
def test_a_function_keeps_what_it_gives_from_being_read(action):
    order = Order()
    assert received(action, order=lambda: order)["order"]() is order


@every_action
def test_what_a_chain_gives_is_read(action):
    from langchain_core.runnables import AddableDict

    assert_read(action, lambda seen: seen["state"]["email"], state=AddableDict(email=JO))


@pytest.mark.parametrize("package, name", [("openai", "OpenAI"), ("anthropic", "Anthropic")])
@pytest.mark.parametrize("wrapper", ["with_raw_response", "with_streaming_response"])
def test_an_sdks_own_wrapper_of_its_client_arrives_as_it_is(package, name, wrapper):
    client = getattr(getattr(pytest.importorskip(package), name)(api_key="k"), wrapper)

    @with_feedback(input_validators=[pii(action="redact")])
    def ask(prompt, sdk):
        return str(sdk is client)

    assert ask("Hello.", client) == "True"


def test_a_module_that_is_named_like_an_sdk_holds_data():
    fields = [("thinking", str)]
    note = dataclasses.make_dataclass("Note", fields)
    note.__module__ = "ollama_app"

    @with_feedback(input_validators=[pii(action="redact")])
    def ask(prompt, note):
        return note.thinking

    assert ask("Hello.", note("bob@corp-mail.com")) == "[REDACTED]"


@pytest.mark.parametrize("column", ["type", "object"])
def test_a_tables_column_is_no_field_of_a_response(column):
    rows = pytest.importorskip("numpy").rec.array([("a",), ("b",)], names=[column])
    assert with_feedback()(lambda prompt: rows)("Fetch the rows.") is rows
    assert with_feedback(validators=[has_fields(column)])(lambda prompt: rows)("Again.") is rows
