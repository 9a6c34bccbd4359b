"""What is noise between two cells, and what is another value."""

import pytest

from pairtune.linking.column_vocabulary import Vocabulary
from pairtune.linking.differences import Difference, difference, terms_of

CASES = {
    Difference.NONE: [
        ("Café Noir", "cafe  noir"),
        ("KX-TG10/32", "kx tg10/32"),
        ("(0262) 489484", "0262-489484"),
        ("1,200.50", "1200.5"),
        ("12,50", "12.5"),
        ("007", "7"),
        ("-12.50", "(12.50)"),
        ("2026-01-05", "2026-1-5"),
        ("5g", "5 g"),
        ("$43", "43"),
        ("١٢٣", "123"),
    ],
    Difference.TYPO: [
        ("Margaret", "Margret"),
        ("Smith, John", "John Smith"),
        ("2026-03-15", "15/03/2026"),
        ("Иванов", "Ивонов"),
    ],
    Difference.OMISSION: [
        ("Acme Ltd", "Acme Limited"),
        ("2026-01-02", "2 Jan 2026"),
        ("2026-01-02", "2026-01-02 00:00:00"),
        ("J. Smith", "John Smith"),
        ("14 Stuart St", "Flat 1, 14 Stuart Street"),
        ("+44 20 7946 0958", "020 7946 0958"),
        ("深圳市南山区建国路255号11栋1580室", "深圳南山区建国路255号11-1580"),
        ("서울특별시 강남구", "서울시 강남구"),
    ],
    Difference.ADDITION: [("John Smith", "John V Smith"), ("Phone 13", "Phone 13 Pro")],
    Difference.MISSING: [("", "red"), ("-", "red"), ("...", "red")],
    Difference.SLIP: [
        ("60628", "6028"),
        ("Flat 1", "Flat 11"),
        ("XL", "XXL"),
        ("Jan", "Jun"),
        ("Toy Story", "Toy Story 2"),
        ("Rocky", "Rocky II"),
        ("A", "A+"),
        ("London - Paris", "Paris - London"),
    ],
    Difference.REAL: [("Nike Running Shirt red", "Nike Running Shirt black")],
    Difference.UNRELATED: [
        ("1369", "-1369"),
        ("1,369.00", "1,369.00-"),
        ("Refund -13.5 EUR", "Refund 13.5 EUR"),
        ("1.05", "1.50"),
        ("0.05 mg", "0.50 mg"),
        ("2026-01-02", "2026-02-01"),
        ("Flat 1, 2 Mill Road", "Flat 2, 3 Mill Road"),
        ("12 Mill Road", "12a Mill Road"),
        ("S", "M"),
        ("I", "III"),
        ("Volume III", "Volume VIII"),
        ("第十二卷", "第二十卷"),
        ("$43", "€43"),
        ("A+", "A-"),
        ("C++", "C#"),
        ("male", "female"),
        ("active", "inactive"),
        ("anna", "jack"),
        ("王涛", "王磊"),
        ("12", "large"),
    ],
}


@pytest.mark.parametrize(
    ("cells", "expected"), [(cells, kind) for kind, pairs in CASES.items() for cells in pairs]
)
def test_two_cells_differ_alike_in_either_order(cells, expected):
    assert difference(*cells, Vocabulary()) == difference(*cells[::-1], Vocabulary()) == expected


@pytest.mark.parametrize("cells", [("Maria", "Mario"), ("Large", "Extra Large")])
def test_two_members_of_a_vocabulary_are_no_typos_of_each_other(cells):
    terms = Vocabulary(3 * [term for cell in cells for term in terms_of(cell)])
    assert difference(*cells, Vocabulary()) < Difference.SLIP
    assert difference(*cells, terms) == Difference.UNRELATED


@pytest.mark.parametrize("cells", [("des lamp", "esk lamp"), ("Mill St", "Mill treet")])
def test_two_misspellings_of_a_common_word_are_a_slip(cells):
    assert difference(*cells, Vocabulary()) == Difference.UNRELATED
    assert difference(*cells, Vocabulary(9 * ["desk", "street", "st"])) == Difference.SLIP
