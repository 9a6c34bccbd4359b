import chardet
import pytest
from pair_rows import ROWS, headed, text

from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits

IS_COLABS = chardet.__version__.startswith("5.")
PAGES = [
    ("gbk", "渡轮几点出发", "船什么时候开"),
    ("big5", "渡輪幾點出發", "船什麼時候開"),
    ("cp932", "フェリーは何時に出ますか", "①番の船の時刻表を見せて"),
    ("cp949", "배는 몇 시에 출발하나요", "카드로 결제할 수 있나요"),
    ("cp1251", "Когда уходит паром?", "Во сколько отплывает лодка?"),
    ("cp1252", "À quelle heure part le ferry ?", "Le bateau est déjà parti"),
    ("cp1252", "Die Fähre ist groß", "Wann fährt das Schiff?"),
    ("cp1252", "It costs £5 and that’s all", "Is it “only” £5 – really?"),
    ("cp1252", "A naïve question", "A simple question"),
    ("cp1254", "Vapur saat kaçta kalkıyor?", "Şifremi sıfırlamak için ne yapmalıyım"),
    ("cp1256", "متى تغادر العبارة", "هل يمكنني الدفع بالبطاقة"),
    ("cp1250", "Kiedy odpływa następny prom?", "Zapomniałem hasła do łodzi"),
]


@pytest.mark.parametrize(("encoding", "a", "b"), PAGES)
def test_one_row_in_a_code_page(read, capsys, encoding, a, b):
    if IS_COLABS and "naïve" in a:
        pytest.xfail("one letter in one row is too little without chardet 7")
    assert read(headed([(a, b, "1")], end="\r\n").encode(encoding)) == [(a, b, "1")]
    assert "--encoding" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("rows", [ROWS, [("上面有船吗", "一共有几条船", "1")] * 2])
def test_unicode_with_or_without_a_mark(read, refusal, encoding, mark, rows):
    content = (mark + text(rows, "\t")).encode(encoding)
    if IS_COLABS and not (mark or rows is ROWS or encoding == "utf-8"):
        assert "--encoding" in refusal(content)
        assert read(content, encoding=encoding) == rows
    else:
        assert read(content) == rows


@pytest.mark.parametrize(("encoding", "a", "b"), PAGES[3:6])
def test_a_code_page_that_shows_only_far_down(read, encoding, a, b):
    rows = ROWS * 3000 + [(a, b, "1")]
    assert read(headed(rows).encode(encoding)) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
@pytest.mark.parametrize("shift", ["", "a", "ab"])
def test_a_line_that_is_longer_than_the_sample(read, encoding, shift):
    rows = [(shift + "渡轮几点出发，船什么时候开" * 50_000, "可以刷卡", "1")]
    assert read(headed(rows).encode(encoding)) == rows


def test_a_stray_nul_hides_no_code_page(read):
    rows = [("Padded\0", "Fine", "0"), *ROWS * 100, (*PAGES[5][1:], "1")]
    assert read(headed(rows).encode("cp1252")) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_few_broken_bytes_leave_the_rest_as_utf8(read, capsys, encoding):
    content = headed([("Un café", "Un thé", "1"), ("Bad X byte", "Fine", "0")]).encode(encoding)
    rows = read(content.replace(b"X", b"\xff"))
    assert rows == [("Un café", "Un thé", "1"), ("Bad \ufffd byte", "Fine", "0")]
    assert "line 3" in capsys.readouterr().err


def test_two_encodings_in_one_file_are_refused(refusal):
    rows = [("渡轮几点出发", "船什么时候开", "1")] * 30
    message = refusal(headed(rows).encode() + text(rows).encode("gbk"))
    assert "lines 32, 33" in message and "--encoding" in message


def test_the_flag_names_the_encoding(read, refusal):
    rows = [("Un café", "Un thé", "1")]
    assert read(headed(rows).encode("mac_roman"), encoding="mac_roman") == rows
    assert read(headed(rows).encode("utf-16-be"), encoding="utf-16") == rows
    assert "--encoding 'base64'" in refusal(headed(), encoding="base64")


def test_a_short_split_takes_the_encoding_of_train(write):
    write(headed([PAGES[4][1:] + ("1",)] * 3).encode("cp1251"), "train.csv")
    folder = write(headed([("Да", "Да", "1")]).encode("cp1251"), "dev.csv").parent
    assert read_splits(folder, Reading()).dev.text_a == ["Да"]


def test_files_joined_with_their_marks(read):
    assert read(2 * ("\ufeff" + headed())) == ROWS * 2
