"""The columns that a JSON Schema gives, and the answers that it lets pass."""

import json
from datetime import UTC, date, datetime
from typing import Literal

import pytest
from pydantic import BaseModel

from hotpool.batch.schema import BadAnswer, Schema
from hotpool_core.errors import HotpoolError
from tests.support.web import StandIn


class Site(BaseModel):
    name: str
    depth: float | None


class Study(BaseModel):
    size: int | None
    kind: Literal["field", "lab"]
    began: date
    seen: datetime
    sites: list[Site]
    note: int | str


STUDY = {"size": 3.0, "kind": "lab", "began": "2026-03-01", "seen": "2026-03-01T13:00:00+01:00", "note": 5}
STUDY["sites"] = [{"name": "Bay", "depth": 2}]


def test_each_field_has_its_type():
    schema = Schema(Study.model_json_schema())
    kinds = ["integer", "text", "date", "instant", [{"name": "text", "depth": "number"}], "text"]
    assert [(column.name, column.kind) for column in schema.columns] == list(
        zip(Study.model_fields, kinds, strict=True)
    )
    seen = datetime(2026, 3, 1, 12, tzinfo=UTC)
    assert schema.cells_of(json.dumps(STUDY)) == [
        3,
        "lab",
        date(2026, 3, 1),
        seen,
        [{"name": "Bay", "depth": 2.0}],
        "5",
    ]


@pytest.mark.parametrize(
    "answer",
    [
        *(json.dumps(STUDY | bad) for bad in ({"size": "3"}, {"size": 10**30}, {"kind": "x"}, {"began": "2026-02-30"})),
        *("", "[]", '{"size": 1}', json.dumps(STUDY)[:-1], json.dumps(STUDY | {"note": "\ud83d"}), "[" * 100_000),
    ],
    ids=range(10),
)
def test_an_answer_that_breaks_it_is_named(answer):
    with pytest.raises(BadAnswer, match="breaks the schema"):
        Schema(Study.model_json_schema()).cells_of(answer)


def test_it_may_be_wrapped_recursive_or_one_value():
    node = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#"}}}}
    wrapped = Schema({"type": "json_schema", "json_schema": {"name": "tree", "schema": node}})
    assert wrapped.cells_of('{"children": [{"children": []}]}') == [['{"children": []}']]
    assert (Schema({"enum": [1, 2]}).columns[0][:2], Schema({"enum": [1, 2]}).cells_of("2")) == (
        ("answer", "integer"),
        [2],
    )


@pytest.mark.parametrize("given", [{"year": 2020}, {"type": "whole number"}, [], {"$ref": "#/none"}])
def test_what_is_no_schema_is_refused(given):
    with pytest.raises(HotpoolError, match="The schema"):
        Schema(given)


def test_a_reference_is_never_fetched(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with StandIn({"GET /other.json": lambda _: {}}) as server:
        for address in (f"{server.url}/other.json", (tmp_path / "other.json").as_uri()):
            with pytest.raises(HotpoolError, match="must stay within"):
                Schema({"$ref": address})
    assert not server.requests


@pytest.mark.parametrize(
    ("field", "problem"),
    [
        ({"type": "float"}, "at `properties.size.type`: a type is string, integer, number"),
        ({"type": ["integer", None]}, "at `properties.size.type`: a type is string, integer, number"),
        ({"description": None}, "at `properties.size.description`: null is not"),
    ],
)
def test_a_fault_in_a_schema_is_named_with_its_place(field, problem):
    with pytest.raises(HotpoolError, match=problem):
        Schema({"properties": {"size": field}})
