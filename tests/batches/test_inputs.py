"""How files become requests."""

import gzip
import io
import json
import sys
import zipfile
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotpool.batch.formats.parquet import write as write_parquet
from hotpool.batch.options import Options
from hotpool.batch.records import Column
from hotpool_core.errors import HotpoolError
from tests.support.batches import jsonl
from tests.support.documents import items_in, parquet, pdf, prompts_in, put_files, workbook

PLAIN = Options(model="m")
PAPERS = 'ID,Title,Abstract\n7,"Cats, mostly","Line one\nline two"\n8,Café,Short\n'
HEADER, ROWS = ["ID", "Title", "Abstract"], [[7, "Cats, mostly", "Line one\nline two"], [8, "Café", "Short"]]
PROMPTS = [("7", 'Cats, mostly: Line one\nline two. Answer {"ok": 1}'), ("8", 'Café: Short. Answer {"ok": 1}')]
OPTIONS = Options(model="m", template='{title}: {Abstract}. Answer {"ok": 1}', id_column="id")


def prompts(path, content, options=OPTIONS):
    path.write_bytes(content)
    return prompts_in(path, options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", PAPERS.encode()),
        ("a.csv", PAPERS.replace("\n", "\r\n").encode("utf-16")),
        ("a.csv.gz", gzip.compress(PAPERS.encode("utf-8-sig"))),
        (
            "a.csv",
            'Papers, 2026;;\n\nID;Title;Abstract\n7;Cats, mostly;"Line one\nline two"\n;;\n8;Café;Short'.encode(),
        ),
        (
            "a.jsonl",
            jsonl(
                {"id": 7, "title": "Cats, mostly", "abstract": "Line one\nline two"},
                {"id": 8.0, "title": "Café", "abstract": "Short"},
            ),
        ),
        ("a.json", json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=2).encode()),
        ("A.PARQUET", parquet(**dict(zip(HEADER, zip(*ROWS, strict=True), strict=True)))),
        ("a.xlsx", workbook(Notes=[["About"]], Data=[["Papers, 2026"], [], HEADER, ROWS[0], [], ROWS[1]])),
    ],
    ids=["clean", "utf-16", "gzip", "spreadsheet", "jsonl", "array", "parquet", "workbook"],
)
def test_records_give_the_same_prompts_however_they_were_saved(tmp_path, name, content):
    assert prompts(tmp_path / name, content) == PROMPTS


def test_plain_text_is_a_prompt_a_line_and_is_never_taken_for_a_template(tmp_path):
    assert prompts(tmp_path / "a.txt", b"One, {two}\r\n\r\nThree", Options(model="m")) == [
        ("1", "One, {two}"),
        ("2", "Three"),
    ]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"id,title\n1,x", "No header has `title`, `abstract`, `id`. It begins: id,title"),
        (b"id\ttitle\n1\tx", "It begins: id, title"),
        (b'{"title": "a", "abstract": "b"}', "line 1: This record has no `id`, for its id"),
        (b"id,title,abstract\n1,a,b\n1,c,d", "line 3: The id `1` is already used on line 2"),
        (b"id,title,abstract\n1,a,b\nTotal", "line 3: This record is empty"),
        (b"id,title,abstract\n,a,b", "line 2: `id` is required"),
        (b'id,title,abstract\n1,a,"b\n2,c,d', "line 2: This row is not valid CSV"),
        (b"id,title,abstract\n1,a,b, and c", "line 2: This row has more cells"),
        (b"id,title,title,abstract\n1,a,b,c", "`title` twice"),
        (b'[{"id": 1}]', "record 1: This record has no `title`"),
        (b'[{"id": 1},\n{"id": 2', "line 2: This is neither a JSON array nor JSON Lines"),
        (b'{"id": 1, "title": NaN}', "line 1: This line has NaN"),
        (b'{"id": 1, "title": "a", "Title": "b", "abstract": "c"}', "line 1: This record has `title` and `Title`"),
        (b'{"id": 1, "titel": "a"}', "line 1: This record has no `title`. Did you mean `titel`?"),
    ],
)
def test_bad_records_are_named_with_their_line(tmp_path, content, problem):
    with pytest.raises(HotpoolError, match=problem):
        prompts(tmp_path / "a.csv", content)


def test_a_column_is_filled_whatever_its_name(tmp_path):
    options = Options(model="m", template="{Author's note} {Q1: why} {{literal}}")
    assert prompts(tmp_path / "a.csv", b"Author's note,Q1: why\na,b", options) == [("1", "a b {literal}")]


def test_without_a_template_a_header_is_found_or_named_as_ambiguous(tmp_path):
    plain = Options(model="m")
    assert prompts(tmp_path / "a.txt", "id\tprompt\r\n7\tHello".encode("utf-16"), plain) == [("1", "Hello")]
    assert prompts(tmp_path / "a.csv", b"text\napple\nText", plain) == [("1", "apple"), ("2", "Text")]
    with pytest.raises(HotpoolError, match="so could line 2"):
        prompts(tmp_path / "a.csv", b"Input, March\nid,prompt\n1,Hello", plain)


@pytest.mark.parametrize(
    ("name", "content", "prompt"),
    [
        ("a.csv", b"id,type,prompt\n1,question,Why?", "Why?"),
        ("a.csv", b',type,prompt\n0,question,"Why, though?"', "Why, though?"),
        ("a.txt", b"PAR1 is a receptor", "PAR1 is a receptor"),
        ("a.txt", b"%PDF-files are what?", "%PDF-files are what?"),
        ("a.json", b'["Why?"]', "Why?"),
    ],
)
def test_data_that_looks_like_something_else_is_read(tmp_path, name, content, prompt):
    assert prompts(tmp_path / name, content, PLAIN) == [("1", prompt)]


def test_excels_plain_csv_is_told_of_the_option_that_reads_it(tmp_path):
    with pytest.raises(HotpoolError, match=r"line 2: .*--encoding"):
        prompts(tmp_path / "a.csv", "prompt\nTromsø".encode("cp1252"), PLAIN)
    assert prompts_in(tmp_path / "a.csv", Options(model="m", encoding="cp1252")) == [("1", "Tromsø")]


def test_a_flag_says_what_kind_a_file_is(tmp_path):
    assert prompts(tmp_path / "data", parquet(text=["Hi"]), Options(model="m", format="parquet")) == [("1", "Hi")]
    whole = Options(model="m", format="document")
    assert prompts(tmp_path / "a.txt", b"One\nTwo", whole) == [(str(tmp_path / "a.txt"), "One\nTwo")]


@pytest.mark.parametrize(
    ("name", "content", "bad_rows"),
    [
        (
            "a.csv",
            b'id,text\n1,Good\n2,\n,No id\n1,Again\n5,a,b\n6,"Smart" owls\n7,Good',
            [f"line {n}" for n in range(3, 8)],
        ),
        (
            "a.jsonl",
            b'{"id":1,"text":"Good"}\n{"id":2,"text":"\\ud83d"}\n{"id":\n{"id":7,"text":"Good"}',
            ["line 2", "line 3"],
        ),
        (
            "a.json",
            b'[{"id":1,"text":"Good"},{"id":2,"text":"\\ud83d"},3,{"id":7,"text":"Good"}]',
            ["record 2", "record 3"],
        ),
        ("a.parquet", parquet(id=[1, None, 3, 7], text=["Good", "No id", None, "Good"]), ["row 2", "row 3"]),
        ("a.xlsx", workbook(A=[["id", "text"], [1, "Good"], [2], [1, "Again"], [7, "Good"]]), ["row 3", "row 4"]),
    ],
    ids=["csv", "jsonl", "json", "parquet", "xlsx"],
)
def test_every_problem_is_listed_with_its_row_or_can_be_skipped(tmp_path, name, content, bad_rows):
    with pytest.raises(HotpoolError, match="--skip-bad") as refusal:
        prompts(tmp_path / name, content, Options(model="m", id_column="id"))
    assert [line.split(": ")[0].split(", ")[1] for line in str(refusal.value).splitlines()[1:-1]] == bad_rows
    items = items_in(tmp_path / name, Options(model="m", id_column="id", skip_bad=True))
    assert [item.record.row for item in items if item.failure] == bad_rows
    assert [item.custom_id for item in items if item.request] == ["1", "7"]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.csv", b'text,id\nGood,1\n"Open,2\nGood,3', "line 3: This row is not valid CSV"),
        ("a.parquet", parquet(text=["Hi"])[:-20], "not a Parquet file that can be read"),
        ("a.parquet", parquet(body=["Hi"]), "Its columns are: body"),
        ("a.xlsx", b"text\nHi", "not an .xlsx workbook"),
        ("a.xlsx", workbook(May=[["text"], ["a"]], June=[["text"], ["b"]]), "`May` and `June` each have the columns"),
        ("a.json", b'{\n"text": ["Hi"]}', "This is one JSON object"),
        ("a.json", b"[" * 100_000, "This JSON cannot be read"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_to_its_end_is_never_skipped(tmp_path, name, content, problem):
    with pytest.raises(HotpoolError, match=problem):
        prompts(tmp_path / name, content, Options(model="m", skip_bad=True))


def test_a_workbooks_cells_read_as_they_are_shown(tmp_path):
    rows = [["a", "b", "c", "d"], [(7, "000"), datetime(2026, 3, 1), 2.5, "x_x000D_\ny"]]
    options = Options(model="m", template="{a} {b} {c} {d}", sheet="june")
    assert prompts(tmp_path / "a.xlsx", workbook(May=rows[:1], June=rows), options) == [
        ("1", "007 2026-03-01 2.5 x\ny")
    ]


def test_each_file_in_a_folder_is_a_record(tmp_path):
    files = {"10.md": "# Ten", "2.PDF": pdf("Tromsø\nis cold", "Page two"), "more/a.txt": "Deep", "scan.pdf": pdf("")}
    files |= {"torn.pdf": pdf("Hi")[:60], "x.png": b"\x89PNG", ".DS_Store": b"\0", "__MACOSX/._2.PDF": b"\0"}
    items = items_in(put_files(tmp_path, files), Options(model="m", template="{name}: {text}"))
    assert {item.custom_id: item.request.body["messages"][0]["content"] for item in items if item.request} == {
        "2.PDF": "2.PDF: Tromsø\nis cold\n\nPage two",
        "10.md": "10.md: # Ten",
        "more/a.txt": "a.txt: Deep",
        "x.png": [
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}},
            {"type": "text", "text": "x.png: "},
        ],
    }
    assert [item.custom_id for item in items] == ["2.PDF", "10.md", "more/a.txt", "scan.pdf", "torn.pdf", "x.png"]
    assert [str(item.failure)[:21] for item in items if item.failure] == [
        "This PDF has no text.",
        "This is not a PDF tha",
    ]


def test_a_file_of_another_kind_in_a_folder_is_a_problem(tmp_path):
    with pytest.raises(HotpoolError, match=r"b\.docx: Only text"):
        items_in(put_files(tmp_path, {"a.txt": "Hi", "b.docx": b"PK"}), PLAIN)


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [("a.parquet", "pyarrow", "parquet"), ("a.xlsx", "openpyxl", "excel"), ("a.pdf", "pypdfium2", "pdf")],
)
def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch, name, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"hotpool.batch.formats.{extra}", raising=False)
    with pytest.raises(HotpoolError, match=rf"hotpool-client\[{extra}\]"):
        prompts(tmp_path / name, b"any", PLAIN)


def test_an_array_under_a_comment_has_one_problem(tmp_path):
    with pytest.raises(HotpoolError, match=r"^\S+, line 1: This is neither a JSON array nor JSON Lines[^\n]*$"):
        prompts(tmp_path / "a.json", b'// Owls\n[\n{"text": "a"},\n{"text": "b"}\n]', PLAIN)


@pytest.mark.parametrize("name", ["a.pdf.gz", "a.png.gz"])
def test_a_gzipped_pdf_or_image_is_to_be_unpacked(tmp_path, name):
    with pytest.raises(HotpoolError, match="Unpack this one"):
        prompts(tmp_path / name, gzip.compress(pdf("Owls")), PLAIN)


def test_a_formula_that_was_never_calculated_is_not_taken_for_an_empty_cell(tmp_path):
    rows = [["text", "unused"], [(None, "0.0")], ["Owls", "=1+1"], [], ['=A3&"!"']]
    with pytest.raises(HotpoolError, match=r"^\S+, row 5: `text` is a formula that was never calculated"):
        prompts(tmp_path / "a.xlsx", workbook(Data=rows), PLAIN)


def test_a_formula_whose_result_is_no_text_is_an_empty_cell(tmp_path):
    written = zipfile.ZipFile(io.BytesIO(workbook(Data=[["text"], ["Owls"], ['=""']])))
    with written, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as saved:
        for name in written.namelist():
            saved.writestr(name, written.read(name).replace(b'<c r="A3"', b'<c r="A3" t="str"'))
    assert prompts_in(tmp_path / "a.xlsx", PLAIN) == [("1", "Owls")]


def test_a_named_index_that_pandas_stores_as_a_range_is_a_column(tmp_path):
    pd.DataFrame({"text": ["Owls"] * 200}, pd.RangeIndex(100, 500, 2, name="site")).to_parquet(tmp_path / "a.parquet")
    found = prompts_in(tmp_path / "a.parquet", Options(model="m", id_column="site"))
    assert found == [(str(site), "Owls") for site in range(100, 500, 2)]


def test_pandas_periods_are_not_read_as_numbers(tmp_path):
    content = pd.DataFrame({"text": ["Owls"], "month": [pd.Period("2024-01")]}).to_parquet()
    assert prompts(tmp_path / "a.parquet", content, PLAIN) == [("1", "Owls")]
    with pytest.raises(HotpoolError, match="`month` has pandas periods"):
        prompts_in(tmp_path / "a.parquet", Options(model="m", template="{text} in {month}"))


def test_a_duration_shows_its_unit_and_is_kept_exactly(tmp_path):
    took = pa.array([3600 * 10**9, -1, 0, None, 2**63 - 1], pa.duration("ns"))
    (tmp_path / "a.parquet").write_bytes(parquet(text=["Owls"] * 5, took=took))
    records = [item.record for item in items_in(tmp_path / "a.parquet", Options(model="m", keep=["took"]))]
    rows = [[record.values["took"]] for record in records]
    assert rows[:4] == [["3600 s"], ["-0.000000001 s"], ["0 s"], [None]]
    write_parquet(file := io.BytesIO(), [Column("took", records[0].kinds["took"])], rows)
    assert pq.read_table(file)["took"].combine_chunks().equals(took)
