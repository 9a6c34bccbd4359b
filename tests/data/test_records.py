import pytest

from pairtune.data.read.records import read_records
from pairtune.data.read.settings import Reading

HEADER = "id,name,weight,price\n"
ROWS = "".join(f"{n},a steel desk lamp with {n} arms and a shade,{n}.5,2{n}.99\n" for n in range(9))


@pytest.mark.parametrize(
    "top", [HEADER, HEADER + ",,,$\n", HEADER + ",,kg,$\n", "Price list,,,spring\n" + HEADER]
)
def test_neither_a_title_nor_a_row_of_units_is_taken_for_the_header(top, tmp_path):
    (file := tmp_path / "shop.csv").write_text(top + ROWS)
    records = read_records(file, Reading(), [], None, None, keep_rows=True)
    assert records.names == ["id", "name", "weight", "price"]
    assert records.by_id["3"] == "a steel desk lamp with 3 arms and a shade"
