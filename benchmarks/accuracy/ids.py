"""False findings of pii() on ids in shop chats, logs and tables, and phones that stand among them.

The texts are made from model-written templates and seeded random ids. They hold no personal data
but the phone numbers that begin with 617555, which must all be found.
"""

import json
import random
import re
from collections.abc import Callable

from feedback_middleware.policies import pii

draw = random.Random(0)
PRODUCTS = "Desk Lamp,Kettle,Office Chair,Backpack,Tablet,Yoga Mat,Drill,Smart Watch".split(",")
PHONE = re.compile("617555[0-9]{4}")


def digits(count: int = 10) -> str:
    return str(draw.randrange(10 ** (count - 1), 10**count))


def phone() -> str:
    return f"617555{draw.randrange(10_000):04}"


def chat() -> list[str]:
    name, old, new = draw.choice(PRODUCTS), digits(), digits()
    variants = {item: {"item_id": item, "price": 19.5} for item in (digits() for _ in range(8))}
    return [
        f"I want to swap the {name}. The item ID is {old}. You can get me on {phone()}.",
        json.dumps({"name": name, "product_id": digits(), "variants": variants}),
        json.dumps({"tracking_id": [digits(12)], "item_ids": [digits() for _ in range(4)]}),
        json.dumps({product: digits() for product in PRODUCTS}, indent=draw.choice([None, 2])),
        f"1. **{name}**\n   - **Item ID:** {old}\n2. {name} (Product ID: {new})",
        f"I will exchange item {old} for {new}. Your order number is {digits()}.",
        f"Which one? The {name} ({old}) or the new one ({new})?",
        json.dumps({"exchange_items": [old], "exchange_new_items": [new]}),
        phone(),
    ]


def log() -> list[str]:
    lines = [
        f"081109 2036{digits(2)} {digits(3)} INFO Received block blk_{digits(19)} of size 67108864",
        f"081109 2037{digits(2)} {digits(2)} INFO Deleting block blk_-{digits(19)}",
        f"03-17 16:13:38.{digits(3)}  {digits(4)}  {digits(4)} D Power: release {digits(9)}",
        f"Info CBS Opened Widget~31bf3856ad364e35~amd64~~{draw.randint(6, 9)}.2.1.0",
        f"GET /orders/{digits()} 200 offset={digits()} job_{digits()} #issuecomment-{digits()}",
    ]
    return ["\n".join(lines * 2)]


def table() -> list[str]:
    def rows(row: Callable[[], str]) -> str:
        return "\n".join(row() for _ in range(20))

    def numbers(most: int) -> str:
        return " ".join(digits(draw.randint(most // 3, most)) for _ in range(8))

    return [
        "order_id,total,phone\n" + rows(lambda: f"{digits()},{digits(2)}.50,{phone()}"),
        "| Parcel | Shelf |\n|---|---|\n" + rows(lambda: f"| {digits()} | {digits(2)} |"),
        rows(lambda: f"{digits()}\t{digits(16)}\t{digits(3)}"),
        rows(lambda: numbers(4)),
        rows(lambda: numbers(10)),
    ]


if __name__ == "__main__":
    policy = pii(action="redact")
    print("| Texts | Size | False findings | Phones found |\n|---|---|---|---|")
    for name, make in {"Shop chats": chat, "Logs": log, "Tables": table}.items():
        texts = [text for _ in range(50) for text in make()]
        shown = "\n".join(repair.value if (repair := policy(t)) else t for t in texts)
        phones = len(PHONE.findall("\n".join(texts)))
        found = phones - len(PHONE.findall(shown))
        size, false = sum(map(len, texts)) // 1000, shown.count("[REDACTED]") - found
        print(f"| {name} | {size} kB | {false} | {found} of {phones} |")
