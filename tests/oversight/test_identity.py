"""An action is never taken for another, nor the same action for a new one."""

import collections
import contextlib
import datetime
import functools
import hashlib
import json
import os
import sqlite3
import subprocess
import sys
import threading
import types
from decimal import Decimal
from pathlib import Path

import httpx
import pydantic
import pytest

from feedback_middleware import ConfigurationError, with_feedback
from feedback_middleware.oversight import (
    ActionBlocked,
    ActionRejected,
    Decision,
    QueueApprover,
    Risk,
    with_oversight,
)
from feedback_middleware.oversight._origin import Origin
from feedback_middleware.policies import pii
from feedback_middleware.testing import ScriptedModel
from tests.oversight.samples import by_recipient, opened


@pytest.fixture
def once(store):
    return functools.partial(with_oversight, risk=Risk.LOW, audit=store, key=by_recipient)


def in_module(name, decorate):
    module = types.ModuleType(name)
    exec(f"def cancel(to): return {name!r}", vars(module))
    return decorate(module.cancel)


def from_factory(system, decorate):
    def cancel(to):
        return system

    return decorate(cancel)


def from_partial(system, decorate):
    return decorate(functools.partial(lambda system, to: system, system))


class Toolkit:
    def __init__(self, system):
        self.system = system

    def tool(self):
        return lambda to: self.system


class Sender(Toolkit):
    def __call__(self):
        return self.system


def as_user(who):
    return functools.wraps(from_factory)(lambda *args: from_factory(who, *args))


def langchain_tool(who):
    return pytest.importorskip("langchain_core.tools").Tool("me", lambda _: who, "Who.")


def sqlite_row(who):
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute("select ? as name", [who]).fetchone()


def sqlalchemy_result(who):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        return connection.execute(sqlalchemy.select(sqlalchemy.literal(who))).freeze()()


def from_method(system, decorate):
    return decorate(Toolkit(system).tool())


def from_keyword(system, decorate):
    return decorate(functools.partial(lambda to, self: self.system, self=Toolkit(system)))


def of_subclass(system, decorate):
    def cancel(self, to):
        return type(self).__name__

    return type(system, (), {"cancel": decorate(cancel)})().cancel


def of_instance(system, decorate):
    class Service:
        @decorate
        def cancel(self, to):
            return self.system

    service = Service()
    service.system = system
    return service.cancel


def with_nameless_client(system, decorate):
    client = [system]
    return decorate(lambda to: client[0])


MAKERS = [in_module, from_factory, from_partial, of_subclass]


@pytest.mark.parametrize("make", [*MAKERS, of_instance, with_nameless_client])
def test_a_key_is_refused_to_another_function_of_the_same_name(once, make):
    billing, shipping = make("billing", once()), make("shipping", once())
    assert billing("A1") == "billing"
    with pytest.raises(ActionBlocked, match="its own name=") as refused:
        shipping("A1")
    assert refused.value.outcome == "other_function"
    assert [billing("A1"), shipping("B2")] == ["billing", "shipping"]
    assert make("billing", once())("A1") == "billing"  # as a handler defines it for each request
    assert make("shipping", once(name="shipping.cancel"))("A1") == "shipping"


@pytest.mark.parametrize("make", MAKERS)
def test_an_approval_is_refused_to_another_function_of_the_same_name(store, make):
    queue = with_oversight(approver=QueueApprover(store, wait=False))
    billing, shipping = make("billing", queue), make("shipping", queue)
    store.decide(id := opened(billing, "A1"), Decision.approve())
    with pytest.raises(ConfigurationError, match="its own name="):
        shipping.resume(id)
    assert billing.resume(id) == "billing"


@pytest.mark.parametrize("make", [from_factory, from_partial, from_method, from_keyword])
def test_a_name_does_not_carry_an_approval_to_other_bound_values(store, make):
    queue = functools.partial(
        with_oversight, approver=QueueApprover(store, wait=False), name="cancel"
    )
    alices, anyones = (opened(make("alice", queue()), to) for to in ("A1", "B2"))
    for id in alices, anyones:
        store.decide(id, Decision.approve())
    with pytest.raises(ConfigurationError, match=r'other values.*unreviewed=\["self"\]'):
        make("bob", queue()).resume(alices)
    assert make("alice", queue()).resume(alices) == "alice"
    assert make("bob", queue(unreviewed=["self"])).resume(anyones) == "bob"


@pytest.mark.parametrize(
    "holding",
    [
        lambda who: [who],
        lambda who: {who, "carol"},
        lambda who: {"targets": [Toolkit(who)]},
        lambda who: collections.deque([who]),
        lambda who: collections.defaultdict(list, targets=[who]),
        lambda who: float(len(who)),
        lambda who: Decimal(len(who)),
        lambda who: datetime.date(2026, 1, len(who)),
        str.encode,
        lambda who: functools.partial(print, api_key=who),
        lambda who: httpx.Client(headers={"Authorization": who}).post,
        lambda who: lambda: who,
        langchain_tool,
        lambda who: [langchain_tool(who)],
        Sender,
        lambda who: Sender(who).tool,
        as_user,
        lambda who: {"user": who}.get,
        lambda who: Toolkit(Toolkit(lambda: who)),
        lambda who: types.MappingProxyType({"user": who}),
        lambda who: collections.ChainMap({"user": who}),
        lambda who: datetime.timedelta(days=len(who)),
        lambda who: functools.cache(lambda: who),
        lambda who: with_feedback()(lambda prompt: who),
        lambda who: functools.partial(print, lambda: who),
        lambda who: {"who": who, "local": threading.local()},
        lambda who: Toolkit(who).tool,
        lambda who: functools.partial(print, [who]),
        sqlite_row,
        lambda who: [sqlite_row(who)],
        lambda who: sqlalchemy_result(who).one(),
        lambda who: sqlalchemy_result(who).all(),
        lambda who: sqlalchemy_result(who).mappings().one(),
        lambda who: type("Names", (list,), {})([who]),
        lambda who: type("Amount", (float,), {})(len(who)),
        lambda who: type("Day", (datetime.date,), {})(2026, 1, len(who)),
        lambda who: pydantic.AnyUrl(f"https://example.com/{who}"),
    ],
)
def test_nor_to_other_collections_or_functions(store, holding):
    resumes_only_for_alice(store, "cancel", from_factory, holding)


@pytest.mark.parametrize("name", [None, "cancel"])
@pytest.mark.parametrize("make", [from_factory, from_partial])
@pytest.mark.parametrize("holding", [lambda who: [who], lambda who: lambda: who])
def test_that_holds_for_a_partial_and_without_a_name(store, name, make, holding):
    resumes_only_for_alice(store, name, make, holding)


def resumes_only_for_alice(store, name, make, holding):
    queue = with_oversight(approver=QueueApprover(store, wait=False), name=name)
    store.decide(id := opened(make(holding("alice"), queue), "A1"), Decision.approve())
    with pytest.raises(ConfigurationError, match="other values"):
        make(holding("bob"), queue).resume(id)
    alices = holding("alice")
    assert make(alices, queue).resume(id) is alices


def test_a_worker_with_another_helper_is_still_held_to_those_that_it_shares(store):
    def make(who, notify):
        action = functools.partial(lambda whose, notify, to: whose(), lambda: who, notify)
        return with_oversight(approver=QueueApprover(store, wait=False), name="cancel")(action)

    store.decide(id := opened(make("alice", from_factory), "A1"), Decision.approve())
    with pytest.raises(ConfigurationError, match="other values"):
        make("bob", from_partial).resume(id)
    assert make("alice", from_partial).resume(id) == "alice"


@pytest.mark.parametrize("holding", [lambda client: client, lambda client: {"http": client}])
def test_a_workers_client_may_have_other_settings_and_callbacks(store, holding):
    def make(login, timeout):
        client = httpx.Client(headers={"Authorization": login}, timeout=timeout)
        client.on_error = lambda: timeout
        queue = with_oversight(approver=QueueApprover(store, wait=False))
        return from_factory(holding(client), queue)

    store.decide(id := opened(make("alice", 5), "A1"), Decision.approve())
    with pytest.raises(ConfigurationError, match="other values"):
        make("bob", 5).resume(id)
    make("alice", 60).resume(id)
    assert store.get(id).status == "succeeded"


def test_an_approval_that_was_sealed_without_its_contents_still_resumes(store, monkeypatch):
    def sealed(self, stamp, receiver):
        *fields, token = json.loads(stamp)
        return json.dumps([*fields, f"{token} none none {'0' * 32} none"])

    queue = with_oversight(approver=QueueApprover(store, wait=False))
    with monkeypatch.context() as earlier:
        earlier.setattr(Origin, "sealed", sealed)
        store.decide(id := opened(from_factory(["alice"], queue), "A1"), Decision.approve())
    assert from_factory(["alice"], queue).resume(id) == ["alice"]


def test_decoration_does_not_load_a_lazy_helper(store):
    class Lazy:
        def __getattr__(self, name):
            loaded.append(name)
            raise AttributeError(name)

        def __call__(self):
            pass

    loaded = []
    from_factory(Lazy(), with_oversight(approver=QueueApprover(store, wait=False)))
    assert loaded == []


def test_helpers_may_call_each_other(store):
    def make(who):
        helpers = {name: functools.partial(print, [who]) for name in "abc"}
        for helper in helpers.values():
            helper.keywords.update(helpers)
        action = functools.partial(lambda to, **helpers: to, **helpers)
        return with_oversight(approver=QueueApprover(store, wait=False))(action)

    store.decide(id := opened(make("alice"), "A1"), Decision.approve())
    with pytest.raises(ConfigurationError, match="other values"):
        make("bob").resume(id)
    assert make("alice").resume(id) == "A1"


def test_a_bound_list_counts_as_it_was_at_decoration(store):
    queue, log = with_oversight(approver=QueueApprover(store, wait=False)), []
    web = from_factory(log, queue)
    log.append("started")
    ids = [opened(web, to) for to in ("A1", "B2")]
    log.append("asked")
    for id, resuming in zip(ids, (web, from_factory([], queue)), strict=True):
        store.decide(id, Decision.approve())
        resuming.resume(id)
        assert store.get(id).status == "succeeded"


def test_the_object_of_another_decorator_may_differ_in_a_worker(store):
    class Tracer:
        def __init__(self, pid):
            self.pid = pid

        def wrap(self, function):
            return functools.wraps(function)(lambda to: self.pid and function(to))

    queue = with_oversight(approver=QueueApprover(store, wait=False), name="cancel")
    web, worker = (queue(from_method("alice", Tracer(pid).wrap)) for pid in (1, 2))
    store.decide(id := opened(web, "A1"), Decision.approve())
    assert worker.resume(id) == "alice"


def test_a_function_that_has_moved_never_runs_again_and_its_name_brings_the_result(once):
    in_module("before", once())("A1")
    with pytest.raises(ActionBlocked, match="name='cancel'"):
        in_module("after", once())("A1")
    assert in_module("after", once(name="cancel"))("A1") == "before"


SCRIPT = """
import sys, pydantic
from feedback_middleware.oversight import *

class Line(pydantic.BaseModel):
    tags: frozenset[str]

class Order(pydantic.BaseModel):
    tags: set[str] = pydantic.Field(alias="labels")
    lines: dict[int, list[Line]]

def tool(system):
    @with_oversight(risk=Risk.LOW, audit=Store(sys.argv[1]), key=lambda call: "A1")
    def cancel(order: Order):
        return f'{system} in {__name__}'
    return cancel

def main():
    order = Order(labels=set("abcdefgh"), lines={1: [Line(tags=set("stuvwxyz"))]})
    for system in sys.argv[2:]:
        try:
            print(tool(system)(order))
        except ActionBlocked as blocked:
            print(blocked.outcome)

if __name__ == "__main__":
    main()
"""


def test_another_process_sees_the_same_function_and_the_same_sets(url, tmp_path):
    (tmp_path / "tools.py").write_text(SCRIPT)

    def run(seed, *command):
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
        environment["PYTHONHASHSEED"] = seed
        command = [sys.executable, *command, url, "billing", "shipping"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    first = run("1", "tools.py")
    assert first == "billing in __main__\nother_function\n"
    assert run("2", "-c", "import tools; tools.main()") == first


def test_a_scripts_function_is_itself_in_the_worker_that_it_is_sent_to(url, tmp_path):
    pytest.importorskip("cloudpickle")
    (tmp_path / "script.py").write_text("""
import subprocess, sys, cloudpickle
from feedback_middleware.oversight import *

@with_oversight(risk=Risk.LOW, audit=Store(sys.argv[1]), key=lambda call: 1)
def pay(): return sys.argv[0]

pay()
worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
subprocess.run([sys.executable, "-c", worker], input=cloudpickle.dumps(pay), check=True)
""")
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "script.py", url]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment) == b"script.py\n"


NOON = datetime.datetime.fromisoformat("2026-03-14T12:00+00:00")


@pytest.mark.parametrize(
    "keys",
    [
        (42.0, 42, Decimal("42.00"), "42", "42.0", Decimal("4.2E+1")),
        (("job", Decimal("0.50")), ("job", 0.5)),
        (-0.0, 0),
        (NOON, NOON.astimezone(datetime.timezone(datetime.timedelta(hours=1)))),
        ("Zoe\u0308", "Zo\u00eb"),
    ],
)
def test_equal_keys_run_once(once, keys):
    ran = []
    pay = once(unreviewed="to")(lambda to: ran.append(to))
    for key in keys:
        try:
            pay(key)
        except ActionBlocked:
            assert key == "42.0"  # as text, it is known only by how 42.0 was written
    assert ran == [keys[0]]


def test_keys_that_only_look_alike_stay_apart(once):
    pay = once(unreviewed="to")(lambda to: to)
    keys = ["1.10", "1.1", "007", 7, 70, Decimal(f"{'1' * 40}1"), Decimal(f"{'1' * 40}2")]
    assert list(map(pay, keys)) == keys


def masked(action):
    return with_feedback(input_validators=[pii(action="mask")])(lambda prompt: action(prompt))


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("key", [str, str.lower, lambda to: to.encode().hex()])
def test_under_a_mask_each_person_has_their_own_key(once, key, is_nested):
    ran = []

    @once(key=lambda call: key(call.arguments["to"]))
    def unsubscribe(to):
        ran.append(to)
        return f"unsubscribed {to}"

    agent = masked(masked(unsubscribe) if is_nested else unsubscribe)
    for address in ("jo@example.com", "al@example.com", "jo@example.com"):
        assert agent(address) == f"unsubscribed {address}"
    assert ran == ["jo@example.com", "al@example.com"]


def test_under_a_mask_another_person_is_other_arguments(once):
    agent = masked(once(key=lambda call: "job-1")(lambda to: "done"))
    agent("jo@example.com")
    with pytest.raises(ActionBlocked, match="other arguments"):
        agent("al@example.com")


def test_a_placeholder_that_cannot_be_restored_is_no_key(once, store):
    unsubscribe = once()(lambda to: "done")
    with pytest.raises(ConfigurationError, match="<EMAIL_1>"):
        unsubscribe("<EMAIL_1>")
    assert store.events() == []


@pytest.mark.parametrize("is_queued", [False, True])
def test_within_a_call_a_rejected_action_is_not_asked_about_again(mode, store, is_queued):
    reviewer = ScriptedModel(Decision.reject("Only $8."), Decision.approve(), Decision.approve())
    queue = QueueApprover(store, notify=lambda asked: store.decide(asked.id, reviewer(asked)))
    model, risks = ScriptedModel("80", "80", "80", "8", "80"), ScriptedModel(*[Risk.HIGH] * 3)

    @with_feedback(max_attempts=4)
    @mode.function
    def agent(prompt):
        @with_oversight(approver=queue if is_queued else reviewer, risk=risks)
        def refund(amount):
            return amount

        return refund(int(model(prompt)))

    assert mode.wait(agent("Refund?")) == 8 and reviewer.calls == 2
    assert all("Only $8." in request for request in model.requests[1:])
    assert mode.wait(agent("Refund?")) == 80  # another call asks again


def test_a_rejection_holds_only_for_what_the_reviewer_saw():
    reviewer = ScriptedModel(Decision.reject("No."), *[Decision.approve()] * 3)
    about = ScriptedModel({"customer": "Jo"}, *[{"customer": "Al"}] * 3)
    refund = with_oversight(approver=reviewer, about=about)(lambda to: "refunded")
    billing = from_factory("billing", with_oversight(approver=reviewer))

    @with_feedback()
    def agent(prompt):
        with pytest.raises(ActionRejected):
            refund("A1")
        return [refund("A1"), billing("A1")]

    assert agent("Go") == ["refunded", "billing"] and reviewer.calls == 3


def test_a_function_may_be_bound_to_a_proxy_that_cannot_be_read_yet(once):
    class Proxy:
        def __getattribute__(self, name):
            raise RuntimeError("Working outside of a request.")

    proxy = Proxy()
    pay = once()(lambda to: type(proxy).__name__)
    assert [pay("jo"), pay("jo")] == ["Proxy"] * 2


def service_of(once, ran):
    class Service:
        def __init__(self, **fields):
            vars(self).update(fields)

        @once()
        def cancel(self, to):
            ran.append(to)

    return Service


def test_a_credential_may_be_rotated_and_a_name_that_resembles_one_counts(once):
    service = service_of(once, ran := [])
    service(authorization="old", stripe_key="old", secretary="Al").cancel("jo")
    service(authorization="new", stripe_key="new", secretary="Al").cancel("jo")
    with pytest.raises(ActionBlocked, match="bound to other values"):
        service(authorization="new", stripe_key="new", secretary="Bo").cancel("jo")
    assert ran == ["jo"]


@pytest.mark.parametrize(
    ("make", "stored"),
    [
        (
            lambda keep: from_factory(with_feedback()(from_factory("a", keep)), keep),
            "62c80c43014faefc 44136fa355b3678a",
        ),
        (lambda keep: from_keyword("a", keep), "609dd42e387fb6f1 44136fa355b3678a"),
    ],
)
def test_the_stored_digests_of_what_a_function_is_bound_to_do_not_change(make, stored):
    function = make(lambda function: function)
    origin = Origin(function, "cancel", None, is_named=False, is_for_any_object=False)
    _, bound, _, _, token = json.loads(origin.stamp(None))
    assert f"{bound} {token.split()[1]}" == stored


def test_a_stamp_from_an_earlier_release_still_matches(once, monkeypatch):
    def digest(data):
        return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]

    service = service_of(once, ran := [])
    today = Origin.stamp

    def as_it_was(self, receiver):
        place, bound, kind, _, token = json.loads(today(self, receiver))
        return json.dumps([place, bound, kind, digest(["Service", {"auth": "a"}]), token])

    with monkeypatch.context() as earlier:
        earlier.setattr(Origin, "stamp", as_it_was)
        service(auth="a", tokenizer="t").cancel("jo")
    service(auth="a", tokenizer="t").cancel("jo")
    assert ran == ["jo"]
