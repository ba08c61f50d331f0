"""The calls that wrote the frozen stores keys_v2, under release 14ea458, and keys_v3.

The stores hold this module's name and these values, so change neither.
"""

import datetime
import uuid
from decimal import Decimal

import pydantic

from feedback_middleware.oversight import Risk, with_oversight

KEYS = [
    *("A1", 42, 43.0, Decimal("44.50"), 1e22, "e\u0301", uuid.UUID(int=7), ("thread", 7.0)),
    datetime.datetime.fromisoformat("2026-03-14T09:30+01:00"),
]


class Parcel(pydantic.BaseModel):
    sizes: set[int]
    weight: Decimal = pydantic.Field(alias="kg")


def actions_in(store, ran):
    once = {"risk": Risk.LOW, "audit": store, "key": lambda call: call.arguments["job"]}

    def done(job):
        ran.append(job)
        return f"done {len(ran)}"

    @with_oversight(**once, unreviewed="job")
    def cancel(job):
        return done(job)

    @with_oversight(**once)
    def ship(job, parcel: Parcel):
        return done(job)

    return cancel, ship


def call_each(cancel, ship):
    return [*map(cancel, KEYS), ship(9.0, Parcel(sizes={8, 1}, kg="1.50"))]
