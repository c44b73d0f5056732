"""How records become requests, and which of their columns that takes."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, Literal

import msgspec

from hotpool.batch.template import USUAL_COLUMNS, WANTED_WITHOUT_TEMPLATE, Template
from hotpool_core.tables import column_key

Format = Literal["csv", "tsv", "json", "jsonl", "text", "parquet", "xlsx", "document"]
EVERY_COLUMN = "*"
key_of = lru_cache(maxsize=4096)(column_key)  # for the names that each record repeats


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """It travels to a cluster as JSON."""

    model: str | None = None
    endpoint: str | None = None
    template: str | None = None
    system: str | None = None
    id_column: str | None = None
    fields: dict[str, Any] = {}  # for every body
    encoding: str | None = None
    max_tokens: int | None = None
    schema: dict[str, Any] | None = None
    keep: list[str] = []
    skip_bad: bool = False
    sample: int | None = None
    format: Format | None = None
    sheet: str | None = None


class Wanted:
    """Columns, each by its `column_key`."""

    def __init__(self, options: Options) -> None:
        self.template = template = Template(options.template)
        self.id = options.id_column and column_key(options.id_column)
        self.kept = [column_key(name) for name in options.keep if name != EVERY_COLUMN]
        self.required = list(dict.fromkeys([*template.columns, *([self.id] if self.id else []), *self.kept]))
        self._keeps_all = EVERY_COLUMN in options.keep
        usual = (*USUAL_COLUMNS, "messages") if options.template is None else ()
        self._read = {*self.required, *map(column_key, template.places), *usual, self.id or "custom_id"}

    def __contains__(self, column: object) -> bool:
        return self._keeps_all or column in self._read

    def keeps(self, column: str) -> bool:
        return bool(column) and (self._keeps_all or column in self.kept)

    def is_header(self, columns: Collection[str]) -> bool:
        return self.template.fits(columns) and all(column in columns for column in self.required)

    def __str__(self) -> str:
        named = ", ".join(f"`{name}`" for name in self.required)
        return named if self.template.columns else " and ".join(filter(None, (named, WANTED_WITHOUT_TEMPLATE)))
