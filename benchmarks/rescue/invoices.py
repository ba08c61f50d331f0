"""Generated invoices, each with its true value and a first answer that has one bad field."""

import json
import random
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationInfo, field_validator

_THINGS = "bolts hinges cables gloves filters brushes valves lamps clamps hoses".split()
_KINDS = "steel small large black spare heavy brass plastic".split()


class Item(BaseModel):
    description: str
    quantity: int
    unit_price: int
    amount: int

    @field_validator("amount")
    @classmethod
    def is_the_product(cls, amount: int, info: ValidationInfo) -> int:
        quantity, price = info.data.get("quantity"), info.data.get("unit_price")
        if quantity and price and amount != quantity * price:
            raise ValueError("must be quantity times unit_price")
        return amount


class Invoice(BaseModel):
    number: str
    items: list[Item]


class Case(NamedTuple):
    text: str
    truth: dict[str, Any]
    first_answer: str
    #: The position of the item at fault.
    at: int

    @property
    def prompt(self) -> str:
        return f"{self.text}\n\nWrite this invoice as JSON."


def case(seed: int, length: int) -> Case:
    chance = random.Random(seed)
    items = []
    for name in chance.sample([f"{kind} {thing}" for kind in _KINDS for thing in _THINGS], length):
        count, price = chance.randint(2, 30), chance.randint(3, 90)
        items.append(
            {"description": name, "quantity": count, "unit_price": price, "amount": count * price}
        )
    truth = {"number": f"INV-{chance.randint(1000, 9999)}", "items": items}
    lines = ("{quantity} x {description} at ${unit_price}: ${amount}".format(**i) for i in items)

    at, first = chance.randrange(length), json.loads(json.dumps(truth))
    bad = first["items"][at]
    if seed % 3 == 0:
        bad["quantity"] = "several"
    elif seed % 3 == 1:
        del bad["unit_price"]
    else:
        bad["amount"] += chance.choice([-10, 9, 100])
    return Case("\n".join([f"Invoice {truth['number']}", *lines]), truth, json.dumps(first), at)
