"""From records to a table, with `hotpool batch`. The engine answers each prompt with itself."""

import csv
import json
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.documents import ECHO, parquet, pdf, put_files, workbook
from tests.support.lab import json_lines
from tests.support.recordings import EMBEDDING

FIELDS = {"animal": {"type": "string"}, "legs": {"type": "integer"}, "flies": {"type": "boolean"}}
SCHEMA = json.dumps({"type": "object", "properties": FIELDS, "required": list(FIELDS)})
OWL = json.dumps({"animal": "owl", "legs": 2, "flies": True})


@pytest.fixture
def batch(lab, env):
    def command(*words, status=0, **files):
        put_files(lab.folder, {name.replace("_", "."): content for name, content in files.items()})
        done = lab.hotpool("batch", *words, *(["-m", "m", *ECHO] if words[0] == "run" else []), env=env)
        assert done.returncode == status, done.stderr
        return done

    return command


def test_a_schema_gives_typed_columns_and_what_is_cut_or_broken_is_retried(lab, batch, client):
    long = json.dumps({"animal": "centipede" * 9, "legs": 100, "flies": False})
    given = parquet(code=["007", "008", "009", "010"], text=[OWL, long, OWL.replace("2", '"two"'), None])
    words = "run", "in.parquet", "--schema", "s.json", "--keep", "code", "--max-tokens", 60, "--skip-bad"
    first = batch(*words, "-o", "out.parquet", status=3, in_parquet=given, s_json=SCHEMA)
    assert "1 answered, 3 failed" in first.stderr
    table = pd.read_parquet(lab.folder / "out.parquet")
    assert [str(table[name].dtype) for name in ("code", *FIELDS)] == ["str", "str", "Int64", "boolean"]
    assert table.iloc[0][["id", "code", *FIELDS]].tolist() == ["1", "007", "owl", 2, True]
    assert [error[:32] for error in table.error[1:]] == [
        "The answer was cut after 60 toke",
        "The answer breaks the schema at ",
        "in.parquet, row 4: This record's",
    ]
    (lab.folder / "in.parquet").unlink()
    batch("retry", first.stdout.strip(), "-o", "out.parquet", status=3)
    table = pd.read_parquet(lab.folder / "out.parquet")
    assert (table.code.tolist(), table.legs.tolist()) == (["007", "008", "009", "010"], [2, 100, pd.NA, pd.NA])
    assert next(iter(client.batches.list())).request_counts.total == 2


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_field_can_come_from_a_file_and_cut_json_is_a_failure_there_too(lab, batch, gateway, wrapped):
    shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": json.loads(SCHEMA)}}
    words = "run", "in.txt", "--field", "response_format=@s.json", "--max-tokens", 5, "-o", "out.jsonl"
    first = batch(*words, status=3, in_txt="Owls fly", s_json=json.dumps(shape) if wrapped else SCHEMA)
    assert gateway.lab.journal("request")[-1]["body"]["response_format"] == shape
    assert [line["error"]["code"] for line in json_lines(lab.folder / "out.jsonl")] == ["answer_cut"]
    batch("retry", first.stdout.strip(), "-o", "out.jsonl")


def test_plain_text_that_its_limit_ends_is_an_answer_and_is_counted(batch):
    done = batch("run", "in.txt", "--max-tokens", 3, "-o", "out.csv", in_txt="Yes, it is\nNo")
    assert "2 answered, 0 failed.\nAnswered, but cut at the limit of tokens: 1." in done.stderr


def test_kept_parquet_columns_come_back_as_they_were(lab, batch):
    moment = pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "Europe/Oslo"))
    kept = {
        "id": pa.array([2**63 + 1, 5], pa.uint64()),
        "answer": ["gold", None],
        "small": pa.array([None, -3], pa.int8()),
        "share": pa.array([0.1, float("inf")], pa.float32()),
        "moment": moment,
        "day": [date(2026, 3, 1), None],
        "hour": [time(13, 5, 0, 20), None],
        "span": [timedelta(seconds=90), None],
        "price": [Decimal("1.10"), None],
        "raw": [b"\xff\0", None],
        "key": pa.array([uuid.UUID(int=7).bytes, None], pa.uuid()),
        "sort": pa.array(["a", None]).dictionary_encode(),
        "nested": [[{"at": datetime(2026, 3, 1, tzinfo=UTC), "hour": time(1), "n": 1}], None],
        "pair": pa.array([[1.5, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "tags": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int16())),
        "nothing": [None, None],
    }
    words = "run", "in.parquet", "--keep", "*", "--id-column", "id", "--template", "{share} {day} {price} {hour}"
    batch(*words, "-o", "out.parquet", in_parquet=parquet(**kept))
    made, given = (pq.read_table(lab.folder / name) for name in ("out.parquet", "in.parquet"))
    assert made.select(list(kept)).equals(given)
    assert made["result_answer"][0].as_py() == "0.1 2026-03-01 1.10 13:05:00.000020"


def rows_of(path):
    if path.suffix in (".csv", ".tsv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))
    if path.suffix == ".xlsx":
        names, *rows = openpyxl.load_workbook(path, data_only=True).active.values
        return [dict(zip(names, row, strict=True)) for row in rows]
    readers = {".parquet": lambda: pq.read_table(path).to_pylist(), ".json": lambda: json.loads(path.read_text())}
    return readers.get(path.suffix, lambda: json_lines(path))()


def test_the_output_is_what_its_name_says_and_only_csv_escapes_a_cell(lab, batch):
    given = 'Code,Prompt\n007,=1+1\n-1.5e-3,"Two\nlines, ø"'
    run = batch("run", "in.csv", "--keep", "code", "-o", "out.jsonl", in_csv=given).stdout.strip()
    for name in ("out.jsonl", "out.json", "out.parquet", "out.xlsx", "out.csv", "out.tsv"):
        said, escapes = batch("download", run, "-o", name).stderr, name.endswith("sv")
        assert [(row["Code"], row["answer"]) for row in rows_of(lab.folder / name)] == [
            ("007", "'=1+1" if escapes else "=1+1"),
            ("-1.5e-3", "Two\nlines, ø"),
        ]
        assert ("as formulas: 1. For exact text, write .parquet" in said) == escapes
    assert "not written as .feather" in batch("download", run, "-o", "out.feather", status=1).stderr


def test_a_workbook_keeps_its_types_and_a_cell_is_never_cut_to_fit_one(lab, batch):
    given = workbook(A=[["n", "day", "text"], [(7, "000"), datetime(2026, 3, 1), "a_x000B_b"], [8, None, "Hi"]])
    batch("run", "in.xlsx", "--keep", "n,day", "-o", "out.xlsx", in_xlsx=given)
    assert [(row["n"], row["day"], row["answer"]) for row in rows_of(lab.folder / "out.xlsx")] == [
        ("007", datetime(2026, 3, 1), "a_x000B_b"),
        (8, None, "Hi"),
    ]
    assert "Excel would cut" in batch("run", "in.txt", "-o", "long.xlsx", status=1, in_txt="a" * 40_000).stderr
    assert not list(lab.folder.glob("long.xlsx")) + list(lab.folder.glob(".hotpool-*"))


def test_embeddings_are_lists_of_numbers(lab, env):
    (lab.folder / "in.txt").write_text("Hi")
    lab.hotpool("batch", "run", "in.txt", "-m", "m", "--endpoint", "embeddings", "-o", "out.parquet", env=env)
    assert rows_of(lab.folder / "out.parquet")[0]["answer"] == EMBEDDING


def test_a_scan_and_a_book_are_failed_rows_that_say_why(lab, batch):
    put_files(lab.folder / "papers", {"a.pdf": pdf("Owls", ""), "b.pdf": pdf(""), "c.md": "word " * 300_000})
    for _ in range(2):  # the second time, the folder has the results in it
        said = batch("run", "papers", "-o", "papers/out.csv", status=3).stderr
    assert "PDFs with a page that has no text, which may be a scan: 1. The first is papers/a.pdf" in said
    assert [(row["id"], row["answer"], row["error"][:38]) for row in rows_of(lab.folder / "papers/out.csv")] == [
        ("a.pdf", "Owls", ""),
        ("b.pdf", "", "papers/b.pdf: This PDF has no text. If"),
        ("c.md", "", "papers/c.md: This request is too long "),
    ]


def test_bad_input_costs_nothing_and_files_can_be_listed_and_deleted(lab, batch, client, env):
    said = batch("run", "in.csv", "-o", "out.csv", status=1, in_csv="n,text\n1,\n2,Hi\n3,").stderr
    assert ("line 2" in said, "line 4" in said, list(client.files.list())) == (True, True, [])
    run = batch("run", "in.csv", "--skip-bad", "-o", "out.csv", status=3).stdout.strip()
    files = {file["purpose"]: file for file in json.loads(lab.hotpool("files", "list", "--json", env=env).stdout)}
    assert files["user_data"]["expires_at"] >= files["batch_output"]["expires_at"]
    assert lab.hotpool("files", "delete", files["user_data"]["id"], env=env).returncode == 0
    assert "these are the plain answers" in batch("download", run, "-o", "out.csv", status=1).stderr
    assert [row["answer"] for row in rows_of(lab.folder / "out.csv")] == ["Hi"]


def test_before_a_run_it_says_whether_it_fits_the_window_and_the_budget(lab):
    gateway = lab.serve(models={"m": lab.model()}, limits={"tokens_per_month": 10_000})
    window, env = (
        gateway.get("/v1/models/m")["context_length"],
        {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key},
    )

    def said(*lines):
        (lab.folder / "in.txt").write_text("\n".join(lines))
        return lab.hotpool("batch", "run", "in.txt", "-m", "m", "--max-tokens", 10, "--dry-run", env=env).stderr

    small, large = said("word " * 80, "word " * 80), said("Hi", "word " * 20_000)
    assert "2 records: about 220 tokens in, and at most 20 out." in small
    assert (f"which fits m's window of {window:,}" in small, "It fits the 10,000 tokens" in small) == (True, True)
    assert ("About 1 may not fit" in large, "It does not fit the 10,000 tokens" in large) == (True, True)
    assert gateway.get("/v1/files")["data"] == []
