"""Logs as one JSON object a line. `extra={...}` fields become keys."""

import logging
import sys
from datetime import UTC, datetime
from typing import TextIO

import msgspec

_BUILT_IN = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime", "color_message"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _BUILT_IN},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line, enc_hook=str).decode()


def configure(stream: TextIO | None = None) -> None:
    """Log Hotpool's own events, and only the warnings of libraries, whose other lines may hold URLs or payloads."""
    handler = logging.StreamHandler(stream or sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("hotpool_gateway", "hotpool_scheduler", "hotpool_endpoints"):
        logging.getLogger(package).setLevel(logging.INFO)
