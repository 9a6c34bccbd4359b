"""A table's records: every row, with all its fields, less its id."""

import pandas as pd
import pytest

from pairtune.data.records import read_records, read_two_tables
from pairtune.data.schema import Column, Role, Schema
from pairtune.data.settings import Reading
from pairtune.utils.errors import PairtuneError

HEADER = "id,name,weight,price\n"
ROWS = "".join(f"{n},a steel desk lamp with {n} arms,{n}.5,2{n}.99\n" for n in range(9))


@pytest.fixture
def records(write):
    def records(content, name="shop.csv", schema=None, **flags):
        return read_records(write(content, name), Reading(**flags), schema)

    return records


@pytest.mark.parametrize(
    "top",
    [HEADER, HEADER + ",,kg,$\n", "Price list\n" + HEADER, "Price list,,,spring\n" + HEADER],
)
def test_neither_a_title_nor_a_row_of_units_is_taken_for_the_header(records, top):
    found = records(top + ROWS)
    assert found.names == ["id", "name", "weight", "price"]
    assert found.texts[-1] == "name: a steel desk lamp with 8 arms; weight: 8.5; price: 28.99"


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("company", "Brightway|Target|Total|Company|Label"),
        ("Firma", "Brightway und Söhne GmbH|Nordtor Handel und Bau AG|Target Markt und Mehr KG"),
        ("retailer", "Brightway|Target|Alder"),
        ("", "Target|Brightway|Alder"),
        ("", "Acme Company|Brightway Ltd|Alder & Sons"),
        ("", "How do I swim?|Well, is it far?|How do I swim?"),
        ("", "Hello, how do I swim?|Is it far?|Yes, but why?"),
        ("brand,kind", "Shell,fuel|Total,|Target,Match|Text,Label"),
        ("Vorname,Ort", "Ada,Ely|Omar,Rye"),
        ("shop,staff", "Total,|Alder,4|Kestrel,9"),
        ("", "Ada Finch,Ely|Omar Quill,Rye|Ida Marsh,Hove"),
        ("Shop", "Brightway|Target|Alder"),
        ("country,2019,2020", "Peru,4,5|Chad,6,7"),
        ("", "Ada,Finch,12|Omar,Quill,40"),
        ("", "Ada Finch,Ely|Omar Quill,Ely"),
    ],
)
def test_every_row_is_a_record(records, header, rows):
    lines = rows.split("|")
    found = records("\n".join([header, *lines]).strip() + "\n")
    assert len(found) == len(lines) and found.lines[0] == (2 if header else 1)
    assert len(found.names) == len(header.split(",")) or not header


def test_only_rows_that_are_equal_in_every_field_are_copies(records):
    content = "id,first,unit,address\n1,Ada,1,Mill Rd\n2,Omar,1,Mill Rd\n3,Ada,2,Mill Rd\n"
    content += "4,Ada,1,Mill Rd\n5,,,\n6,,,\n"
    found = records(content)
    assert found.copy_of.tolist() == [0, 1, 2, 0, 4, 5]
    assert found.texts[0] == "first: Ada; unit: 1; address: Mill Rd"


@pytest.mark.parametrize(
    ("content", "id_column", "fields"),
    [
        ("supplier_id,product_id,title\n7,91,a\n8,92,b\n", "product_id", "supplier_id title"),
        ("store_id,offer_id,title\n7,91,a\n7,92,b\n", "offer_id", "store_id title"),
        ("title,sku\na,X1\nb,X7\n", "sku", "title sku"),
        ("Unnamed: 0,id,title\n0,7,a\n1,9,b\n", "id", "title"),
        ("Nummer,title\n1,a\n2,b\n3,c\n", "Nummer", "title"),
        ("phone,name\n5551,Ada\n7002,Omar\n6130,Ida\n", None, "phone name"),
        ("vendor_id,title\n7,a\n7,b\n8,c\n", None, "vendor_id title"),
    ],
)
def test_the_id_is_a_column_whose_values_are_unique(records, content, id_column, fields):
    found = records(content)
    assert (found.id_column, found.repeated_id, list(found.fields)) == (
        id_column,
        None,
        fields.split(),
    )


def test_a_repeated_id_gives_way_to_row_numbers(records, capsys):
    content = "id,title\n7,a\n8,b\n8,c\n"
    found = records(content)
    assert (found.ids, found.texts) == (["1", "2", "3"], ["a", "b", "c"])
    assert found.fields[found.repeated_id] == ["7", "8", "8"]
    assert "--id_column" in capsys.readouterr().err
    with pytest.raises(PairtuneError, match="line 4: the id '8'"):
        records(content, id_column="id")


def test_the_flag_names_each_tables_id(write):
    a, b = write("id,code,title\n1,x,a\n", "a.csv"), write("id,title\n2,b\n", "b.csv")
    first, second = read_two_tables(a, b, Reading(id_column="code,id"))
    assert (first.ids, first.texts, second.ids) == (["x"], ["id: 1; title: a"], ["2"])
    with pytest.raises(PairtuneError, match="b.csv has no column 'code'"):
        read_two_tables(a, b, Reading(id_column="code"))


def test_a_model_of_records_reads_its_own_fields_and_one_of_texts_reads_all(records, capsys):
    content = "name,text,price\nAda,Hello,3\nOmar,Hello,3\n"
    fields = Role(columns=(Column(name="left_text"), Column(name="left_price")), by="name")
    found = records(content, schema=Schema(text_a=fields))
    assert found.texts == ["text: Hello; price: 3"] * 2 and found.copy_of.tolist() == [0, 1]
    assert "Unused columns: 'name'" in capsys.readouterr().err
    plain = Schema(text_a=Role(columns=(Column(name="text_a"),), by="name"))
    assert records(content, schema=plain).texts[0] == "name: Ada; text: Hello; price: 3"


def test_a_csv_and_the_frame_read_from_it_give_the_same_records(write):
    path = write(",id,name,price,new\n0,1,Lamp,399.0,TRUE\n1,2,N/A,12.50,false\n2,3,Pot,,true\n")
    from_file, from_frame = (read_records(each, Reading()) for each in (path, pd.read_csv(path)))
    assert (from_file.ids, from_file.fields) == (from_frame.ids, from_frame.fields)
    assert from_file.texts == from_frame.texts
    assert from_file.texts[0] == "name: Lamp; price: 399; new: True"
