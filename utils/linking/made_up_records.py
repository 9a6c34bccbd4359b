"""Made-up tables whose true clusters are known, for the tests and benchmarks of linking.

Each function returns a shuffled table with an `id` column, and each row's entity.
"""

import random
from collections.abc import Sequence

import numpy as np
import pandas as pd

Made = tuple[pd.DataFrame, np.ndarray]

_SYLLABLES = [
    start + end
    for start in ("b", "d", "f", "gr", "h", "k", "l", "m", "n", "p", "r", "s", "t", "v", "w")
    for end in ("a", "el", "in", "o", "ur", "ey", "an", "ick")
]
_FIRST_NAMES = (
    "Anna Ben Carla David Elena Farid Grace Hugo Ines James Keiko Liam Maria Noah Olga Pedro Rosa "
    "Samuel Tara Victor Wendy Yusuf Zoe Amir Bianca Chen Diana Emil Fatima George"
)
_TRADES = ["Logistics", "Foods", "Consulting", "Motors", "Dental Care", "Software", "Builders"]
_FORMS = [("Inc", "Incorporated"), ("Ltd", "Limited"), ("Corp", "Corporation"), ("Co", "Company")]
_STREETS = [("St", "Street"), ("Ave", "Avenue"), ("Rd", "Road")]
_CITIES = ["Leeds", "Bristol", "Glasgow", "Cardiff", "Belfast", "Norwich", "Dundee", "Exeter"]
_GOODS = ["running shoe", "rain jacket", "desk lamp", "steel bolt", "dog bed", "garden hose"]


class Typist(random.Random):
    """Makes up words, and types them with mistakes."""

    def word(self) -> str:
        return "".join(self.choices(_SYLLABLES, k=3)).title()

    def typed(self, text: str, typo: float = 0.25, gap: float = 0.0) -> str:
        """The text; at these rates, with a character missing or not at all."""
        if self.random() < gap:
            return ""
        if self.random() < typo:
            at = self.randrange(len(text))
            text = text[:at] + text[at + 1 :]
        return text.upper() if self.random() < 0.2 else text

    def phone(self, area: int, number: int) -> str:
        return self.choice(["0{} {}", "(0{}) {}", "0{}-{}", ""]).format(area, number)

    def table(self, rows: list[tuple[int, dict[str, str]]]) -> Made:
        self.shuffle(rows)
        table = pd.DataFrame([{"id": f"r{at}"} | row for at, (_, row) in enumerate(rows)])
        return table, np.array([entity for entity, _ in rows])


def organisations(count: int, copies: Sequence[int] = (1, 2, 3, 4, 5), seed: int = 0) -> Made:
    """Firms with a name, an address, a city and a phone. Each has one of `copies` rows."""
    rng, rows = Typist(seed), []
    for entity in range(count):
        name, form = f"{rng.word()} {rng.choice(_TRADES)}", rng.choice(_FORMS)
        place, street = f"{rng.randrange(1, 300)} {rng.word()}", rng.choice(_STREETS)
        city, phone = rng.choice(_CITIES), (rng.randrange(100, 999), rng.randrange(10**5, 10**6))
        for _ in range(rng.choice(copies)):
            row = {
                "name": f"{rng.typed(name)} {rng.choice([*form, ''])}".strip(),
                "address": rng.typed(f"{place} {rng.choice(street)}", gap=0.1),
                "city": city,
                "phone": rng.phone(*phone),
            }
            rows.append((entity, row))
    return rng.table(rows)


def people(
    count: int,
    copies: Sequence[int] = (1, 1, 2, 3),
    seed: int = 0,
    families: Sequence[int] = (1, 1, 1, 2, 3),
) -> Made:
    """People with ten fields. A family, of a size in `families`, shares an address and more."""
    rng, rows = Typist(seed), []
    unused_names: list[str] = []
    for entity in range(count):
        if not unused_names:
            unused_names = rng.sample(_FIRST_NAMES.split(), rng.choice(families))
            surname, city = rng.word(), rng.choice(_CITIES)
            street, house = f"{rng.word()} {rng.choice(_STREETS)[1]}", rng.randrange(1, 300)
            postcode = rng.randrange(10_000, 99_999)
            phone = rng.randrange(100, 999), rng.randrange(10**5, 10**6)
        name, employer = unused_names.pop(), f"{rng.word()} {rng.choice(_TRADES)}"
        born = f"{rng.randrange(1940, 2005)}-{rng.randrange(1, 13):02}-{rng.randrange(1, 29):02}"
        for _ in range(rng.choice(copies)):
            row = {
                "first_name": rng.typed(name, typo=0.15),
                "surname": rng.typed(surname),
                "born": rng.typed(born, typo=0.05, gap=0.2),
                "house": str(house),
                "street": rng.typed(street, gap=0.1),
                "city": city,
                "postcode": rng.typed(str(postcode), typo=0.05, gap=0.1),
                "phone": rng.phone(*phone),
                "email": rng.typed(f"{name}.{surname}@example.com".lower(), typo=0.1, gap=0.4),
                "employer": rng.typed(employer, gap=0.3),
            }
            rows.append((entity, row))
    return rng.table(rows)


def products(count: int, copies: Sequence[int] = (1, 1, 2), seed: int = 0) -> Made:
    """Products, many of which differ from another only in their size."""
    rng, rows = Typist(seed), []
    unused_sizes: list[int] = []
    for entity in range(count):
        if not unused_sizes:
            unused_sizes = rng.sample(range(6, 60), rng.choice((1, 1, 2, 4)))
            brand, title = rng.choice(_CITIES), f"{rng.word()} {rng.choice(_GOODS)}"
        size = unused_sizes.pop()
        for _ in range(rng.choice(copies)):
            row = {"title": rng.typed(title, typo=0.7), "brand": brand, "size": str(size)}
            rows.append((entity, row))
    return rng.table(rows)
