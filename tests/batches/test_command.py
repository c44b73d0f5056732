import csv
import gzip
import json
import signal

import pytest

from hotpool.batch.inputs import Options, read_items
from hotpool_core.errors import HotpoolError
from tests.support.batches import echo, jsonl
from tests.support.lab import json_lines
from tests.support.waiting import eventually

PAPERS = 'ID,Title,Abstract\n7,"Cats, mostly","Line one\nline two"\n8,Café,Short\n'
PROMPTS = [("7", 'Cats, mostly: Line one\nline two. Answer {"ok": 1}'), ("8", 'Café: Short. Answer {"ok": 1}')]
OPTIONS = Options(model="m", template='{title}: {Abstract}. Answer {"ok": 1}', id_column="id")


def prompts(path, content, options=OPTIONS):
    path.write_bytes(content)
    return [(item.custom_id, item.body["messages"][-1]["content"]) for item in read_items([path], options)]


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
    ],
    ids=["clean", "utf-16", "gzip", "spreadsheet", "jsonl"],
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
        (b"id,title,abstract\n1,a,b\n1,c,d", "line 3: The id `1` is already used on line 2"),
        (b"id,title,abstract\n1,a,b\nTotal", "line 3: This record is empty"),
        (b"id,title,abstract\n,a,b", "line 2: `id` is required"),
        (b'id,title,abstract\n1,a,"b\n2,c,d', "line 2: This row is not valid CSV"),
        (b"id,title,abstract\n1,a,b, and c", "line 2: This row has more cells"),
        (b"id,title,title,abstract\n1,a,b,c", "`title` twice"),
        (b'[{"id": 1}]', "JSON array"),
        (b'{"id": 1, "title": NaN}', "line 1: This line has NaN"),
        (b'{"id": 1, "title": "a", "Title": "b", "abstract": "c"}', "line 1: This record has `title` and `Title`"),
        (b'{"id": 1, "titel": "a"}', "line 1: This record has no `title`. Did you mean `titel`?"),
    ],
)
def test_bad_records_are_named_with_their_line(tmp_path, content, problem):
    with pytest.raises(HotpoolError, match=problem):
        prompts(tmp_path / "a.csv", content)


def test_input_over_the_servers_caps_is_split_and_stays_one_run(lab, env):
    for number in (1, 2):
        (lab.folder / f"part{number}.txt").write_text("".join(f"Prompt {number} {n}\n" for n in range(1100)))
    done = lab.hotpool("batch", "run", "part*.txt", "-m", "alias", "-o", "out.jsonl", env=env)
    assert done.returncode == 0, done.stderr
    assert [line["custom_id"] for line in json_lines(lab.folder / "out.jsonl")] == [str(n) for n in range(1, 2201)]
    [run] = json.loads(lab.hotpool("batch", "list", "--json", env=env).stdout)
    assert (run["id"], len(run["parts"]), run["completed"]) == (done.stdout.strip(), 2, 2200)
    assert json.loads(lab.hotpool("batch", "status", run["parts"][1], "--json", env=env).stdout) == run


def test_a_sample_goes_to_csv_in_which_a_formula_stays_text(lab, env):
    (lab.folder / "in.csv").write_text("key,prompt\n" + "".join(f"={n},Hi\n" for n in range(50)))
    script = "script=" + json.dumps({"tokens": ["=HYPERLINK(1)"]})
    lab.hotpool(
        "batch",
        "run",
        "in.csv",
        "-m",
        "m",
        "--id-column",
        "key",
        "--sample",
        3,
        "--field",
        script,
        "-o",
        "out.csv",
        env=env,
    )
    rows = list(csv.DictReader((lab.folder / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["id"][:2], row["answer"], row["finish_reason"]) for row in rows] == [
        ("'=", "'=HYPERLINK(1)", "stop")
    ] * 3


def test_an_interrupted_run_goes_on_and_its_unfinished_lines_can_be_retried(lab, env, client, tmp_path):
    (lab.folder / "in.jsonl").write_bytes(jsonl(echo(0), echo(1, gate=str(tmp_path / "go")), echo(2)))
    command = lab.start_hotpool("batch", "run", "in.jsonl", "-o", "out.jsonl", log="run.log", env=env)
    [batch] = eventually(lambda: [batch for batch in client.batches.list() if batch.request_counts.completed == 2])
    eventually(lambda: batch.id in lab.read("run.log") and not lab.read("run.log").endswith(f"{batch.id}\n"))
    command.send_signal(signal.SIGINT)
    assert command.wait() == 130
    assert f"hotpool batch download {batch.id} --wait -o out.jsonl" in lab.read("run.log")

    def outcome(*words):
        done = lab.hotpool("batch", *words, batch.id, "-o", "out.jsonl", env=env)
        return done.returncode, [
            (line["custom_id"], line["error"] is None) for line in json_lines(lab.folder / "out.jsonl")
        ]

    assert outcome("download") == (0, [("0", True), ("2", True)])
    lab.hotpool("batch", "cancel", batch.id, env=env)
    assert outcome("download", "--wait") == (1, [("0", True), ("1", False), ("2", True)])
    (tmp_path / "go").touch()
    assert outcome("retry") == (0, [("0", True), ("1", True), ("2", True)])
    assert next(iter(client.batches.list())).request_counts.total == 1


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["-m", "alais", "-o", "out.csv"], "in.txt, line 1: The model `alais` does not exist. Did you mean `alias`?"),
        (["-o", "out.csv"], "Give --model"),
        (["-m", "m", "-o", "in.txt"], "is an input"),
        (["-m", "m", "-o", "no/such/out.csv"], "Cannot write"),
        (["-m", "m", "-o", "out.csv", "--window", "soon"], "`completion_window` must be"),
    ],
)
def test_a_mistake_costs_nothing(lab, env, client, words, problem):
    (lab.folder / "in.txt").write_text("Hi")
    assert problem in lab.hotpool("batch", "run", "in.txt", *words, env=env).stderr
    assert (list(client.batches.list()), list(client.files.list())) == ([], [])


def test_a_column_is_filled_whatever_its_name(tmp_path):
    options = Options(model="m", template="{Author's note} {Q1: why} {{literal}}")
    assert prompts(tmp_path / "a.csv", b"Author's note,Q1: why\na,b", options) == [("1", "a b {literal}")]


def test_without_a_template_a_header_is_found_or_named_as_ambiguous(tmp_path):
    plain = Options(model="m")
    assert prompts(tmp_path / "a.txt", "id\tprompt\r\n7\tHello".encode("utf-16"), plain) == [("1", "Hello")]
    assert prompts(tmp_path / "a.csv", b"text\napple\nText", plain) == [("1", "apple"), ("2", "Text")]
    with pytest.raises(HotpoolError, match="so could line 2"):
        prompts(tmp_path / "a.csv", b"Input, March\nid,prompt\n1,Hello", plain)
