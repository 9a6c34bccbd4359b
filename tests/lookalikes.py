"""Made-up tables of rows that are nearly equal, and yet different things. None has a duplicate."""

import random
from collections.abc import Callable
from itertools import product

import pandas as pd
from made_up_records import Typist, people

_SIZES = ["XS", "S", "M", "L", "XL", "XXL"]
_COLOURS = ["blue", "navy blue", "black"]
_MONTHS = ["January", "February", "March", "April", "May", "June", "July"]


def _table(names: str, rows_of: Callable[[Typist], list[tuple]], groups: int = 20) -> pd.DataFrame:
    """A table with these columns, and `groups` groups of look-alikes."""
    rng = Typist(0)
    rows = [row for _ in range(groups) for row in rows_of(rng)]
    return pd.DataFrame(rows, columns=names.split()).astype(str)


def _variants(rng: Typist) -> list[tuple]:
    name, price = f"{rng.word()} running shirt", rng.randrange(20, 90)
    return [(name, colour, size, price) for colour, size in product(_COLOURS, _SIZES)]


def _titles(rng: Typist) -> list[tuple]:
    name = rng.word()
    return [
        (f"{name} steel bolt M{width} x {length} mm",)
        for width, length in product((4, 6, 8), (12, 21, 120))
    ]


def _payments(rng: Typist) -> list[tuple]:
    payee, amount = f"{rng.word()} {rng.word()}", rng.randrange(500, 2000)
    return [(rng.typed(payee), amount, f"{day}/1/2026") for day in (1, 2, 11, 12, 21)]


def _bills(rng: Typist) -> list[tuple]:
    customer, account = f"{rng.word()} {rng.word()}", rng.randrange(10**7, 10**8)
    return [(customer, account, f"Water bill for {month}") for month in _MONTHS]


def _refunds(rng: Typist) -> list[tuple]:
    payee, card, amount = rng.word(), rng.randrange(10**7, 10**8), rng.randrange(1000, 9000) + 0.5
    refund = rng.choice(["-{:,.2f}", "({:,.2f})", "{:,.2f}-", "−${:,.2f}"]).format(amount)
    return [(payee, card, f"{amount:,.2f}"), (payee, card, refund)]


def _doses(rng: Typist) -> list[tuple]:
    drug, maker = rng.word(), rng.word()
    doses = ["0.5 mg", "5 mg", "50 mg", "500 mg", "5 g", "5 ml", "0.05 mg"]
    return [(f"{drug} tablets {dose}", maker) for dose in doses]


def _flats(rng: Typist) -> list[tuple]:
    street, postcode = f"{rng.randrange(1, 30)} {rng.word()} Road", rng.randrange(10**4, 10**5)
    return [(f"Flat {flat}, {street}", postcode) for flat in ("1", "2", "11", "12", "3A", "3B")]


def _sequels(rng: Typist) -> list[tuple]:
    title, studio = f"The {rng.word()} of {rng.word()}", rng.word()
    return [(title, studio), (f"{title} 2", studio)]


def _trims(rng: Typist) -> list[tuple]:
    model, maker = f"{rng.word()} Sport", rng.word()
    return [(maker, model), (maker, f"{model} Plus")]


def _journeys(rng: Typist) -> list[tuple]:
    traveller, start, end = f"{rng.word()} {rng.word()}", rng.word(), rng.word()
    return [(traveller, start, end, "2026-03-01"), (traveller, end, start, "2026-03-01")]


def _rooms(rng: Typist) -> list[tuple]:
    building = "".join(rng.sample("长江大桥花园东方明珠金山银河", 4))
    return [
        (f"北京市{building}小区{wing}楼{room}室", "北京")
        for wing, room in product("东西", (101, 102))
    ]


def invoices() -> pd.DataFrame:
    """A year's bills of each customer, which differ only in their running number."""
    bills = _table("customer amount", lambda rng: 12 * [(rng.word(), rng.randrange(500))], 10)
    return bills.assign(invoice=range(1001, 1121))[["invoice", "customer", "amount"]]


def twins(count: int = 200) -> pd.DataFrame:
    """People, of whom a fifth have a twin who differs only in the first name."""
    table = people(count, copies=[1], families=[1])[0].drop(columns=["id", "email"])
    names = random.Random(0).choices(["Kwame", "Sunita", "Mateo", "Yuki"], k=count // 5)
    return pd.concat([table, table[: count // 5].assign(first_name=names)], ignore_index=True)


LOOKALIKES: dict[str, Callable[[], pd.DataFrame]] = {
    "variants": lambda: _table("name colour size price", _variants, 10),
    "titles": lambda: _table("title", _titles),
    "payments": lambda: _table("payee amount date", _payments),
    "bills": lambda: _table("customer account memo", _bills),
    "refunds": lambda: _table("payee card amount", _refunds, 60),
    "doses": lambda: _table("product maker", _doses),
    "flats": lambda: _table("address postcode", _flats),
    "sequels": lambda: _table("title studio", _sequels, 60),
    "trims": lambda: _table("maker model", _trims),
    "journeys": lambda: _table("traveller from to date", _journeys, 60),
    "rooms": lambda: _table("地址 城市", _rooms),
    "invoices": invoices,
    "twins": twins,
}
