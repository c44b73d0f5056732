"""From a table to a table, without programming."""

import csv
import io
import json
from datetime import datetime

import openpyxl
import pytest
from playwright.sync_api import expect

from hotpool.batch import converter
from hotpool.batch.options import Options
from hotpool_core.textfiles import BadFile
from hotpool_gateway.console.sessions import csrf_token
from tests.support.browser import confirm, flaws, only_refusals, press, sign_in

ROWS = [["Title", "Abstract text"], *([f"Owls {n}", f"=Barn owls, <b>{n}</b>; and more"] for n in range(7))]


def as_csv(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue().encode()


def as_workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([cell.lstrip("=") if isinstance(cell, str) else cell for cell in row])
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def gateway(module_lab):
    (script := module_lab.folder / "script.json").write_text(
        json.dumps({"tokens": ['{"species": "owl", ', '"count": 3}']})
    )
    (echo := module_lab.folder / "echo.json").write_text('{"echo": true}')
    models = {"m": module_lab.model("--script", script), "parrot": module_lab.model("--script", echo)}
    return module_lab.serve(models=models)


def choose(page, name, content):
    page.get_by_label("Drop it here").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", as_csv(ROWS)),
        ("a.csv", as_csv([["Papers, 2026"], [], *ROWS], ";")),
        ("a.csv", b"Papers\n" + as_csv(ROWS)),
        ("a.tsv", as_csv(ROWS, "\t").decode().encode("utf-16")),
        ("a.xlsx", as_workbook([["Papers"], [], *ROWS])),
        ("a.json", json.dumps([dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]).encode()),
    ],
    ids=["plain", "semicolons and a title", "a title", "UTF-16", "a workbook", "JSON"],
)
def test_the_columns_are_found_before_anyone_has_named_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    table = converter.look(str(tmp_path / name), Options())
    assert (table["columns"], table["rows"][0][0]) == (ROWS[0], "Owls 0")


@pytest.mark.parametrize("save", [as_csv, as_workbook])
def test_no_row_is_taken_for_the_header_of_a_table_that_is_odd(tmp_path, save):
    def look(rows, **options):
        (file := tmp_path / ("a.csv" if save is as_csv else "a.xlsx")).write_bytes(save(rows))
        return converter.look(str(file), Options(keep=["*"], **options))["columns"]

    sparse = [[*ROWS[0], "Comments"], *ROWS[1:]]
    assert look(sparse) == sparse[0]
    assert look([["Site", "Comments"], *([row[0]] for row in ROWS[1:]), ["last", "fine"]]) == ["Site", "Comments"]
    assert look([["Exported", "3 May", "by the lab"], [], [], [], *ROWS], template="{title}") == ROWS[0]
    with pytest.raises(BadFile, match="`notes` twice"):
        look([["Notes", "Notes"], *ROWS[1:]])


@pytest.mark.slow
def test_a_table_is_dropped_tried_run_and_downloaded(page, gateway):
    sign_in(page, key := gateway.create_key("ada")).get_by_role("link", name="Run a table").click()
    page.wait_for_load_state()
    page.evaluate(
        """(bytes) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "owls 2026.csv"));
            document.getElementById("drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
        }""",
        list(as_csv(ROWS, ";")),
    )
    page.get_by_label("Prompt", exact=True).fill("Which species? ")
    press(page, "Try 5 rows")
    expect(page.get_by_text("every row would get the same prompt")).to_be_visible()
    press(page, "Abstract text")
    for name, kind in (("species", "Text"), ("count", "Whole number")):
        press(page, "Add a column")
        page.locator("#wanted").get_by_label("Name").last.fill(name)
        page.locator("#wanted").get_by_label("Kind").last.select_option(label=kind)
    press(page, "Try 5 rows")
    expect(page.locator("#note")).to_have_text("These are the first 5 of 7 rows.")
    expect(page.locator("#trial tbody tr").first.locator("td")).to_have_text(
        [f"Which species? {ROWS[1][1]}", "owl", "3", ""]
    )
    assert flaws(page) == []
    press(page, "Run all rows")
    with page.expect_download() as download:
        page.get_by_role("link", name="Excel").click()
    assert download.value.suggested_filename == "owls 2026-results.xlsx"
    header, *rows = openpyxl.load_workbook(io.BytesIO(download.value.path().read_bytes())).active.values
    assert [(header[1:5], row[1:5]) for row in rows] == [
        ((*ROWS[0], "species", "count"), (*row, "owl", 3)) for row in ROWS[1:]
    ]
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert "'=Barn owls" in download.value.path().read_text()
    assert "owls 2026.csv" not in gateway.ask(key, "GET", "/v1/files").text


@pytest.mark.slow
def test_rows_that_were_cut_are_retried_and_the_new_table_has_all_the_rows(page, gateway):
    def downloaded(row):
        with page.expect_download() as download:
            row.get_by_role("link", name="Excel").click()
        header, *rows = openpyxl.load_workbook(io.BytesIO(download.value.path().read_bytes())).active.values
        return [(*cells[1:4], bool(cells[header.index("error")])) for cells in rows]

    sign_in(page, gateway.create_key("grace")).goto("tables")
    note, day = '{"count": 3}', datetime(2026, 3, 1)
    choose(page, "a.xlsx", as_workbook([["Note", "Day"], [note, day], [None, day]]))
    press(page, "Note")
    press(page, "Add a column")
    page.locator("#wanted").get_by_label("Name").fill("count")
    page.locator("#wanted").get_by_label("Kind").select_option(label="Whole number")
    page.locator("select[name=model]").select_option("parrot")
    page.get_by_label("Most tokens").fill("5")
    press(page, "Run all rows")
    first = page.get_by_role("row", name="a.xlsx").last
    assert downloaded(first) == [(note, day, None, True), (None, day, None, True)]
    press(first, "Retry")
    confirm(page)
    retried = page.get_by_role("row", name="a.xlsx (retry)")
    assert downloaded(retried) == [(note, day, 3, False), (None, day, None, True)]
    assert flaws(page) == []
    expect(first.get_by_role("button", name="Retry")).to_have_count(0)
    csrf = {
        "x-csrf-token": csrf_token(next(c["value"] for c in page.context.cookies() if c["name"] == "hotpool_session"))
    }
    assert page.request.post(f"tables/results/{first.get_attribute('id')}/retry", headers=csrf).status == 409
    press(retried, "Retry")
    confirm(page)
    expect(page.locator("#toast")).to_contain_text("no rows to retry")
    only_refusals(page, 400)


@pytest.mark.slow
def test_a_table_that_cannot_be_read_says_why_and_what_to_do(page, gateway):
    sign_in(page, gateway.key).goto("tables")
    choose(page, "broken.xlsx", b"not a workbook")
    expect(page.locator("#drop .error").first).to_contain_text("not an .xlsx workbook")
    choose(page, "plain.csv", "Name,Text\nJosé,café\n".encode("cp1252"))
    expect(page.locator("#drop .error").first).to_contain_text("encoding, under More")
    page.get_by_label("Encoding of a text").select_option("cp1252")
    expect(page.locator("#preview td")).to_have_text(["José", "café"])
    only_refusals(page, 400)


def test_a_little_text_cannot_make_the_console_answer_with_very_much(gateway):
    browser = gateway.http_as(None)
    browser.post("/console/sign-in", json={"key": gateway.key}).raise_for_status()
    browser.headers["x-csrf-token"] = csrf_token(browser.cookies["hotpool_session"])
    wide = "|a" * 200 + "\n" + "|-" * 200 + "\n" + "a\n" * 300
    assert browser.post("/console/markdown", json={"text": wide}).status_code == 413
    linked = f"[a]: http://example.org/{'x' * 9000}\n\n" + "[a] " * 2000
    assert len(browser.post("/console/markdown", json={"text": linked}).content) < 2 * len(linked)
    table = gateway.openai.files.create(file=("a.csv", as_csv([["a"], *[["x" * 100_000]] * 5])), purpose="user_data")
    assert (
        browser.post(f"/console/tables/{table.id}/sample", json={"model": "m", "template": "{a}" * 50}).status_code
        == 413
    )
