"""An approval of a method is for one object, and the reviewer sees which."""

import asyncio
import collections
import concurrent.futures
import contextlib
import dataclasses
import datetime
import decimal
import functools
import hashlib
import io
import os
import re
import sqlite3
import subprocess
import sys
import threading
import time
import types
import uuid
from decimal import Decimal
from pathlib import Path

import httpx
import pydantic
import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from feedback_middleware import ConfigurationError, with_feedback
from feedback_middleware.oversight import (
    ActionBlocked,
    ApprovalPending,
    Decision,
    QueueApprover,
    Store,
    with_oversight,
)
from feedback_middleware.oversight._contents import credentials_of, data_of
from feedback_middleware.oversight._records import describe_action
from tests.oversight import frozen_accounts
from tests.oversight.samples import load, opened


@dataclasses.dataclass
class User:
    name: str


class Plain:
    def __init__(self, who):
        self.who, self.calls, self.log = who, 0, []


class Private:
    def __init__(self, who):
        self._holder = who


class Slotted:
    __slots__ = ("who",)

    def __init__(self, who):
        self.who = who


@dataclasses.dataclass
class Record:
    currency: str = "EUR"
    who: object = None


def with_close(base, store, **options):
    @with_oversight(approver=QueueApprover(store, wait=False), **options)
    def close(self):
        return "closed"

    return type("Account", (base,), {"close": close})


def approved(store, action):
    store.decide(id := opened(action), Decision.approve())
    return id


@pytest.mark.parametrize("name", [None, "close_account"])
@pytest.mark.parametrize(
    ("base", "alice", "bob"),
    [
        *((base, "alice", "bob") for base in (Plain, Private, Slotted, Record)),
        (Plain, 4711, 4712),
        (Plain, User("alice"), User("bob")),
        (Plain, {"name": "alice"}, {"name": "bob"}),
        (Plain, ("shop", "alice"), ("shop", "bob")),
    ],
)
def test_only_the_object_that_asked_resumes(store, base, alice, bob, name):
    account = with_close(base, store, name=name)
    id = approved(store, account(who=alice).close)
    assert ("4711" if alice == 4711 else "alice") in describe_action(store.get(id).action)
    with pytest.raises(ConfigurationError, match="another Account"):
        account(who=bob).close.resume(id)
    assert account(who=alice).close.resume(id) == "closed"


def test_the_object_that_asked_may_change_its_counters_and_lists(store):
    asking = with_close(Plain, store)("alice")
    id = approved(store, asking.close)
    asking.calls, asking.log = 7, ["asked"]
    assert asking.close.resume(id) == "closed"


@pytest.mark.parametrize("make", [User, lambda who: {"id": who}])
def test_but_not_whom_it_works_for(store, make):
    session = with_close(Plain, store)("web")
    session.user = make("alice")
    id = approved(store, session.close)
    assert "alice" in describe_action(store.get(id).action)
    session.user = make("bob")
    with pytest.raises(ConfigurationError, match="fields have changed"):
        session.close.resume(id)
    session.user = make("alice")
    assert session.close.resume(id) == "closed"


@pytest.mark.parametrize("make", [User, lambda to: {"to": to}])
def test_a_service_may_log_count_cache_and_keep_its_last_result(store, make):
    class Mailer:
        def __init__(self):
            self.log, self.calls, self.last, self.cache = [], 0, None, {}

        @with_oversight(approver=QueueApprover(store, wait=False))
        def send(self, to):
            self.log.append(to)
            self.calls += 1
            self.cache[to] = self.last = make(to)
            return self.last

    mailer = Mailer()
    for names in "abc", "def":
        ids = [approved(store, functools.partial(mailer.send, to)) for to in names]
        assert [mailer.send.resume(id) for id in ids] == [make(to) for to in names]


def test_the_other_fields_of_its_account_and_a_table_by_user_may_change(store):
    session = with_close(Plain, store)("web")
    session.account, session.notes_by_user = Seat("LH1", 12), {"david": "private"}
    id = approved(store, session.close)
    assert "private" not in str(store.get(id).about)
    session.account.row, session.notes_by_user = 13, {}
    assert session.close.resume(id) == "closed"


def test_a_key_does_not_carry_an_approval_to_another_object(store):
    account = with_close(Plain, store, name="close", key=lambda call: "job-1")
    approved(store, account("alice").close)
    with pytest.raises(ActionBlocked, match="another Account"):
        account("bob").close()
    assert account("alice").close() == "closed"


def test_a_bound_method_and_a_factorys_function_are_for_one_person_too(store):
    class Account(Plain):
        def close(self):
            return self.who

    queue = with_oversight(approver=QueueApprover(store, wait=False))
    for make in (lambda who: queue(Account(who).close), lambda who: queue(lambda: who)):
        id = approved(store, make("alice"))
        with pytest.raises(ConfigurationError, match="another"):
            make("bob").resume(id)
        assert make("alice").resume(id) == "alice"


def test_any_object_resumes_if_self_is_unreviewed(store):
    service = with_close(Plain, store, unreviewed=["self"])
    id = approved(store, service("web-1").close)
    assert store.get(id).about == {} and service("worker-2").close.resume(id) == "closed"


def test_an_approver_function_sees_the_object_beside_what_about_gave():
    seen = []

    class Account(Plain):
        @with_oversight(
            approver=lambda a: seen.append(a.about) or Decision.approve(), about={"n": 1}
        )
        def close(self): ...

    Account("alice").close()
    assert seen == [{"n": 1, "Account": {"who": "alice"}}]


def test_no_secret_of_the_object_is_stored(store, url):
    service = with_close(Plain, store)("postgresql://app:hunter2hunter2@db/shop")
    service.api_key, service.pw = "first-secret", "second-secret"
    approved(store, service.close)
    store.close()
    kept = b"".join(path.read_bytes() for path in Path(url).parent.iterdir())
    assert b"postgresql" in kept and b"hunter2" not in kept and b"-secret" not in kept


def test_a_row_is_told_by_its_key_whether_or_not_it_is_loaded(store):
    class Base(orm.DeclarativeBase): ...

    class Account(Base):
        __tablename__ = "accounts"
        id = sa.Column(sa.Integer, primary_key=True)

        @with_oversight(approver=QueueApprover(store, wait=False))
        def close(self):
            return self.id

    Base.metadata.create_all(engine := sa.create_engine("sqlite://"))
    with orm.Session(engine) as session:
        session.add_all(rows := [Account(id=1), Account(id=2)])
        session.commit()
        id = approved(store, rows[0].close)
        with pytest.raises(ConfigurationError, match="another Account"):
            rows[1].close.resume(id)
        assert rows[0].id == rows[0].close.resume(id)
    engine.dispose()


def test_what_was_pending_before_the_upgrade_resumes_on_its_own_object(url, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)  # before the requests expire
    load(url, "accounts_v3")
    store, ran = Store(url), []
    account, refund, agent = frozen_accounts.actions_in(store, ran, "worker")
    ids = {approval.action.name: approval.id for approval in store.pending()}
    for id in ids.values():
        store.decide(id, Decision.approve())
    with pytest.raises(ConfigurationError, match="another Account"):
        account("bob").close.resume(ids["Account.close"])
    with pytest.raises(ActionBlocked, match="another Account"):
        account("bob").freeze(1)
    assert account("alice").close.resume(ids["Account.close"]) == "closed alice"
    assert account("alice").freeze(1) == "froze alice"
    assert refund.resume(ids["refund"]) == "8 by worker"
    assert agent("jo@example.com") == "greeted jo@example.com" and ran == []


class ObjectId:
    """Laid out as MongoDB's is."""

    __slots__ = ("__id",)

    def __init__(self, oid=None):
        self.__id = bytes([oid])


@pytest.mark.parametrize(
    "make", [ObjectId, Decimal, datetime.date.fromordinal, lambda number: [7, number]]
)
def test_an_object_is_told_by_an_id_that_is_no_text(store, make):
    class Orders:
        def __init__(self, ids):
            self.ids = ids

        @with_oversight(approver=QueueApprover(store, wait=False))
        def cancel(self):
            return "Cancelled"

    id = opened(Orders(make(1)).cancel)
    assert store.get(id).about["Orders"]["ids"]
    store.decide(id, Decision.approve())
    with pytest.raises(ConfigurationError, match="another Orders"):
        Orders(make(2)).cancel.resume(id)
    assert Orders(make(1)).cancel.resume(id) == "Cancelled"


class Seat:
    def __init__(self, flight, row=None):
        self.flight, self.row = flight, row
        self.calls, self.cache = 0, {}


class Renaming:
    def __init__(self, flight, row):
        self.flight, self._at = flight, row


class Passing(Seat):
    def __init__(self, *args):
        super().__init__(*args)


@dataclasses.dataclass
class Booking:
    flight: str
    rows: object
    calls: int = dataclasses.field(default=0, init=False)
    log: list = dataclasses.field(default_factory=list)


@pytest.mark.parametrize(
    ("base", "make"),
    [
        *((base, int) for base in (Seat, Renaming, Passing, Booking)),
        (Seat, float),
        (Seat, Decimal),
        (Seat, lambda row: datetime.date(2027, 1, row)),
        (Seat, lambda row: (0.5, row + 0.5)),
        (Booking, lambda row: [7, row]),
        (Booking, lambda row: {"row": row}),
        (Booking, lambda row: Seat("LH2", row)),
    ],
)
def test_an_object_is_told_by_all_that_its_constructor_was_given(store, base, make):
    seat = with_close(base, store)
    id = approved(store, seat("LH1", make(12)).close)
    assert "12" in str(store.get(id).about)
    with pytest.raises(ConfigurationError, match="another Account"):
        seat("LH1", make(13)).close.resume(id)
    assert seat("LH1", make(12)).close.resume(id) == "closed"


def test_a_service_whose_arguments_are_no_numbers_may_count(store):
    class Service:
        def __init__(self, address: str, connection: sqlite3.Connection):
            self.url, self.database, self.sent = address, connection, 0

    service = with_close(Service, store)
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        first = service("https://a.example", connection)
        id = approved(store, first.close)
        with pytest.raises(ConfigurationError, match="another Account"):
            service("https://b.example", connection).close.resume(id)
        first.sent += 1
        assert first.close.resume(id) == "closed"


def test_what_may_be_private_tells_objects_apart_and_is_not_stored(store):
    @dataclasses.dataclass
    class Card:
        owner: str
        login: object
        pin: int = dataclasses.field(repr=False)

    card = with_close(Card, store)
    id = approved(store, card("jo", Seat("db", "hunter2"), 4711).close)
    assert store.get(id).about == {"Account": {"owner": "jo", "login": {"flight": "db"}}}
    for other in card("jo", Seat("db", "hunter3"), 4711), card("jo", Seat("db", "hunter2"), 4712):
        with pytest.raises(ConfigurationError, match="another Account"):
            other.close.resume(id)


class Client:
    def __init__(self, api_key=None, copies=None):
        self.api_key, self.copies, self.sent = api_key, copies, []


def with_sdk(kind):
    def make(api_key):
        if kind == "openai":
            return pytest.importorskip("openai").OpenAI(api_key=api_key)
        if kind == "requests":
            session = pytest.importorskip("requests").Session()
            session.headers["X-Api-Key"] = api_key
            return session
        if kind == "boto3":
            keys = {"aws_access_key_id": "id", "aws_secret_access_key": api_key}
            return pytest.importorskip("boto3").client("s3", region_name="us-east-1", **keys)
        return httpx.Client(headers={"Authorization": api_key}, transport=httpx.MockTransport(str))

    return make


def with_a_field_set_later(who):
    (record := Record()).later = who
    return record


def with_members_that_point_back(who):
    team = Plain(who)
    team.members = {Plain((team, number)) for number in range(5)}
    return team


def with_an_attribute(base, value):
    def make(who):
        (tagged := type("Tagged", (base,), {})(value)).tenant = who
        return tagged

    return make


def chat_prompt(who):
    return pytest.importorskip("langchain_core.prompts").ChatPromptTemplate([("system", who)])


def in_a_region(who):
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "shared"}
    boto3 = pytest.importorskip("boto3")
    return boto3.client("s3", region_name=who, endpoint_url="http://127.0.0.1", **keys)


def with_a_version(who):
    genai = pytest.importorskip("google.genai")
    return genai.Client(api_key="shared", http_options={"api_version": who})


def in_a_schema(who):
    return sa.create_engine("sqlite://").execution_options(schema_translate_map={None: who})


def with_a_search_path(who):
    pytest.importorskip("psycopg")
    options = {"options": f"-csearch_path={who}"}
    return sa.create_engine("postgresql+psycopg:///shop", connect_args=options)


def with_a_certificate(who):
    (session := pytest.importorskip("requests").Session()).cert = f"{who}.pem"
    return session


def with_a_filter(who):
    vectors = pytest.importorskip("langchain_core.vectorstores").InMemoryVectorStore(None)
    return vectors.as_retriever(search_kwargs={"filter": {"$and": [{"user": {"$eq": who}}]}})


PARTS = [
    in_a_schema,
    lambda who: orm.Session(in_a_schema(who)),
    with_a_search_path,
    with_a_certificate,
    with_a_filter,
    with_an_attribute(str, "a"),
    with_an_attribute(bytes, b"a"),
    with_an_attribute(int, 1),
    with_an_attribute(Decimal, 1),
    with_an_attribute(type(Path()), "a"),
    chat_prompt,
    in_a_region,
    with_a_version,
    lambda who: pytest.importorskip("jinja2").Template(f"Dear {who}, {{{{ text }}}}"),
    lambda who: pytest.importorskip("langchain_openai").ChatOpenAI(model=who, api_key="shared"),
    re.compile,
    io.StringIO,
    with_a_field_set_later,
    with_members_that_point_back,
    lambda who: bytearray(who.encode()),
    lambda who: pytest.importorskip("numpy").array([0] * 2000 + [len(who)] + [0] * 2000),
    lambda who: pydantic.AnyUrl(f"https://{who}.example"),
    lambda who: types.MappingProxyType({"to": who}),
    lambda who: collections.ChainMap({"to": who}),
    lambda who: {Plain(who): 1, frozenset("abc"): 2},
    lambda who: functools.reduce(lambda inner, _: [inner], range(20), who),
    lambda who: functools.partial(print, who),
    lambda who: lambda: who,
    lambda who: Plain(who).__init__,
    lambda who: type(who, (), {})(),
    lambda who: with_feedback()(lambda prompt: prompt).full(who),
    lambda who: Decision.edit({"to": who}),
    lambda who: sa.create_engine(f"sqlite:///{who}.db"),
    lambda who: orm.sessionmaker(sa.create_engine(f"sqlite:///{who}.db")),
    lambda who: httpx.Client(base_url=f"https://{who}.example", transport=httpx.MockTransport(str)),
    lambda who: httpx.Client(cookies={"session": who}, transport=httpx.MockTransport(str)),
    lambda who: httpx.Client(headers={"X-Tenant": who}, transport=httpx.MockTransport(str)),
    lambda who: httpx.Client(params={"account": who}, transport=httpx.MockTransport(str)),
    lambda who: pytest.importorskip("openai").OpenAI(api_key="shared", organization=who),
]


@pytest.mark.parametrize(
    "fields_for",
    [
        lambda who: {"api_key": who},
        lambda who: {"api_key": pydantic.SecretStr(who)},
        lambda who: {"copies": [who]},
        lambda who: {"copies": {who, "the desk"}},
        lambda who: {"copies": {len(who): True}},
        lambda who: {"seat": len(who)},
        lambda who: {"login": Client(api_key=who)},
        *(
            lambda who, kind=kind: {"connection": with_sdk(kind)(who)}
            for kind in ("openai", "httpx", "requests", "boto3")
        ),
        *(lambda who, make=make: {"part": make(who)} for make in PARTS),
    ],
)
def test_another_object_resumes_only_if_all_its_data_is_the_same(store, url, fields_for):
    def of(who):
        vars(client := kind()).update(fields_for(who))
        return client

    kind = with_close(Client, store)
    id = approved(store, of("alices-own").close)
    with pytest.raises(ConfigurationError, match=r'another Account.*unreviewed=\["self"\]'):
        of("bobs-own").close.resume(id)
    assert of("alices-own").close.resume(id) == "closed"
    store.close()
    assert b"alices" not in b"".join(path.read_bytes() for path in Path(url).parent.iterdir())


def test_nor_does_a_key_carry_an_approval_to_another_credential(store):
    client = with_close(Client, store, key=lambda call: "job-1")
    approved(store, client("alices").close)
    with pytest.raises(ActionBlocked, match="another Account"):
        client("bobs").close()
    assert client("alices").close() == "closed"


def test_the_object_that_asked_may_not_change_its_credential(store):
    client = with_close(Client, store)("alices")
    id = approved(store, client.close)
    client.api_key = "bobs"
    with pytest.raises(ConfigurationError, match="fields have changed"):
        client.close.resume(id)
    client.api_key = "alices"
    client.sent.append({"idempotency_key": "k1"})
    assert client.close.resume(id) == "closed"


def test_what_an_object_has_cached_or_works_with_is_not_its_data(store):
    class Service(Client):
        def __init__(self):
            self.lock, self.store, self.itself = threading.Lock(), store, [self]
            self.session, self.module = orm.Session(), sa

        @functools.cached_property
        def rates(self):
            return [1.5]

    service = with_close(Service, store)
    asking = service()
    assert asking.rates
    assert service().close.resume(approved(store, asking.close)) == "closed"


def with_headers(*names):
    return httpx.Client(headers=dict.fromkeys(names, "1"), transport=httpx.MockTransport(str))


def with_one_taken():
    (semaphore := threading.Semaphore(4)).acquire()
    return semaphore


def gemini_under(version):
    genai = pytest.importorskip("google.genai")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "version", version)
        return genai.Client(api_key="shared")


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (with_headers("a", "b"), with_headers("b", "a")),
        lambda: (with_one_taken(), threading.Semaphore(4)),
        lambda: (asyncio.Semaphore(3), asyncio.Semaphore(4)),
        lambda: (threading.Thread(), threading.Thread()),
        lambda: map(concurrent.futures.ThreadPoolExecutor, (6, 12)),
        lambda: (uuid.UUID(int=1, is_safe=uuid.SafeUUID.safe), uuid.UUID(int=1)),
        lambda: (gemini_under("3.11.7"), gemini_under("3.11.8")),
    ],
)
def test_nor_does_what_goes_by_the_load_the_machine_or_chance_count(store, pair):
    kind = with_close(Client, store)
    asking, resuming = kind(), kind()
    asking.part, resuming.part = pair()
    assert resuming.close.resume(approved(store, asking.close)) == "closed"


class Line:
    def __init__(self, order):
        self.order = order

    @functools.cached_property
    def total(self):
        return [8]


@pytest.mark.parametrize("filled", [[], [0], [1], [0, 1]])
def test_a_cached_property_is_neither_compared_nor_computed(store, filled):
    kind = with_close(Client, store)
    asking, resuming = (kind(copies=[Line(1), Line(2)]) for _ in range(2))
    assert asking.copies[0].total and all(resuming.copies[at].total for at in filled)
    assert resuming.close.resume(approved(store, asking.close)) == "closed"
    assert ["total" in vars(line) for line in resuming.copies] == [0 in filled, 1 in filled]


def test_a_psycopg_connection_is_told_by_its_database(store, tmp_path):
    psycopg = pytest.importorskip("psycopg")
    kind = with_close(Client, store)
    with contextlib.ExitStack() as stack:

        def of(who):
            started = psycopg.pq.PGconn.connect_start(f"host={tmp_path} dbname={who}".encode())
            (client := kind()).part = psycopg.Connection(started)
            stack.callback(started.finish)
            return client

        id = approved(store, of("alice").close)
        with pytest.raises(ConfigurationError, match="another Account"):
            of("bob").close.resume(id)
        assert of("alice").close.resume(id) == "closed"


def test_a_factorys_function_is_for_one_credential(store):
    def closing_with(api_key):
        return with_oversight(approver=QueueApprover(store, wait=False))(lambda: len(api_key))

    id = approved(store, closing_with("alices"))
    with pytest.raises(ConfigurationError, match="bound to other values"):
        closing_with("bobs").resume(id)
    assert closing_with("alices").resume(id) == 6


def test_what_cannot_be_read_is_equal_only_to_itself(store, tmp_path):
    def writing_to(file):
        (client := kind()).file = file
        return client

    kind = with_close(Client, store)
    with open(tmp_path / "alice", "w") as alices, open(tmp_path / "bob", "w") as bobs:
        id = approved(store, writing_to(alices).close)
        with pytest.raises(ConfigurationError, match="another Account"):
            writing_to(bobs).close.resume(id)
        assert writing_to(alices).close.resume(id) == "closed"


def in_a_thread_local(who):
    (local := threading.local()).who = who
    return local


def with_a_connection_class(path):
    return sqlite3.connect(path, factory=type("Connection", (sqlite3.Connection,), {}))


@pytest.mark.parametrize("make", [in_a_thread_local, sqlite3.connect, with_a_connection_class])
def test_so_is_what_does_not_show_whose_it_is(store, tmp_path, make):
    kind = with_close(Client, store)
    alices, bobs = kind(), kind()
    alices.part, bobs.part = make(tmp_path / "alice"), make(tmp_path / "bob")
    id = approved(store, alices.close)
    with pytest.raises(ConfigurationError, match="another Account"):
        bobs.close.resume(id)
    assert alices.close.resume(id) == "closed"


SERVICE = """
import concurrent.futures, logging, os, pathlib, re, sys
import sqlalchemy as sa
from sqlalchemy import orm
from feedback_middleware.oversight import *

store = Store(sys.argv[1])

class Service:
    def __init__(self):
        self.store, self.log, self.environment = store, logging.getLogger("shop"), os.environ
        self.pool, self.pattern = concurrent.futures.ThreadPoolExecutor(), re.compile("a+")
        self.session = orm.Session(sa.create_engine("sqlite://"))
        self.table = sa.Table("orders", sa.MetaData(), sa.Column("id", sa.Integer))
        self.path = pathlib.Path("orders")
        self.limits = {frozenset("abcdef"): {*"uvwxyz"}}

    @with_oversight(approver=QueueApprover(store, wait=False))
    def close(self):
        return "closed"

service = Service()
if decided := store.decided():
    sys.exit(print(service.close.resume(decided[0].id)))
logging.basicConfig(level="ERROR")
service.table.create(service.session.connection())
service.session.execute(service.table.select())
service.pool.submit(service.log.info, str(service.path)).result()
try:
    service.close()
except ApprovalPending as pending:
    store.decide(pending.id, Decision.approve())
"""


def test_a_worker_resumes_on_a_service_that_it_has_built_anew(url):
    for seed in "12":
        command, env = [sys.executable, "-c", SERVICE, url], os.environ | {"PYTHONHASHSEED": seed}
        ran = subprocess.run(command, env=env, capture_output=True, text=True)
    assert ran.stdout == "closed\n", ran.stderr


def test_the_digests_that_pending_approvals_keep_never_change():
    held = Client(api_key="sk-1", copies=[1, 2.5, True, None, b"x", {"a": {"b"}}, ("c" * 99,)])
    held.more = Plain(decimal.Decimal("1.50")), uuid.UUID(int=1), datetime.date(2027, 1, 4)
    assert data_of(held) == "edd114efafa2e4028b0397df1ec309db98452b2877af15ff0118007e1ca45897"
    assert credentials_of(held) == "[(\"'api_key'\", \"'sk-1'\")]"


def test_a_shared_part_is_read_once(store):
    shared = functools.reduce(lambda inner, _: dict.fromkeys(range(50), inner), range(8), "a")
    kind = with_close(Client, store)
    first, second = kind(), kind()
    first.part = second.part = shared
    assert second.close.resume(approved(store, first.close)) == "closed"


async def test_a_seal_is_not_made_on_the_event_loop(store, monkeypatch):
    class Account(Client):
        @with_oversight(approver=QueueApprover(store, wait=False))
        async def close(self):
            return "closed"

    def scrypt(password, **options):
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return hashlib.sha256(password).digest()

    monkeypatch.setattr(hashlib, "scrypt", scrypt)
    with pytest.raises(ApprovalPending) as pending:
        await Account("alices").close()
    store.decide(pending.value.id, Decision.approve())
    with pytest.raises(ConfigurationError, match="another"):
        await Account("bobs").close.resume(pending.value.id)
    assert await Account("alices").close.resume(pending.value.id) == "closed"
