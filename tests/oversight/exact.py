"""The action of the property-based test, which another process imports to resume it."""

import dataclasses
import datetime
import enum
import pickle
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import pydantic

from feedback_middleware.oversight import QueueApprover, Store, with_oversight


class Speed(enum.Enum):
    FAST = "fast"


class Booking(pydantic.BaseModel):
    note: str
    price: Decimal
    at: datetime.datetime
    seats: set[int]
    extra: Any = None


@dataclasses.dataclass
class Parcel:
    note: str
    weight: float
    sizes: list[float]
    speed: Speed
    extra: Any


def action_in(store):
    @with_oversight(approver=QueueApprover(store, wait=False))
    def act(bare, data: dict[str, Any], lines: list[Any], booking: Booking, parcel: Parcel):
        return {"bare": bare, "data": data, "lines": lines, "booking": booking, "parcel": parcel}

    return act


def main():
    url, path, *ids = sys.argv[1:]
    act = action_in(Store(url))
    Path(path).write_bytes(pickle.dumps([act.resume(id) for id in ids]))
