"""Log lines, as text for a terminal or as JSON. Pass fields with `extra={"fields": {...}}`."""

import datetime
import json
import logging
import sys
from typing import Any


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        line: dict[str, Any] = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {key}={value}" for key, value in getattr(record, "fields", {}).items())
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        line = printable(f"{time} {record.levelname.lower():<7} {record.getMessage()}{fields}")
        if not record.exc_info:
            return line
        traceback = self.formatException(record.exc_info).split("\n")
        return "\n    ".join([line, *map(printable, traceback)])


def printable(text: str) -> str:
    """Escape control characters, so that no caller can forge a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def always_show(name: str) -> None:
    """For a command: that logger's lines go to standard error, whatever the level of the rest."""
    logger = logging.getLogger(name)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.handlers[0].setFormatter(TextFormatter())
    logger.setLevel(logging.INFO)


def configure(log_format: str, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("jitserve").setLevel(level.upper())
