"""One JSON object per line on stderr. Nothing from a request is ever logged."""

import json
import logging
import re
import traceback
from datetime import UTC, datetime

_LOGGER = logging.getLogger("slatewise")
_URL_SECRET = re.compile(r"(?<=://)(\S*(?=@)|[^\s/]*:\S*(?=\.\.\.))|(?<=password=)[^\s&]*")


def without_secrets(text: str) -> str:
    """Mask the credentials of any URL, even one that a message has cut short with "..."."""
    return _URL_SECRET.sub("***", text)


def log(event: str, level: int = logging.INFO, **fields: object) -> None:
    """Log an event under a fixed name that people can search for."""
    _LOGGER.log(level, event, extra={"fields": fields})


def log_bug(event: str, error: BaseException, **fields: object) -> None:
    """Log where an unexpected exception came from."""
    _LOGGER.error(event, exc_info=error, extra={"fields": fields})


def start_logging(level: str) -> None:
    """Send this process's logs and warnings, libraries' included, through the JSON format."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _LOGGER.setLevel(level.upper())


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
        }
        if (fields := getattr(record, "fields", None)) is not None:
            entry |= {"event": record.msg, **fields}
        else:
            entry |= {"event": record.name, "message": record.getMessage()}
        if record.exc_info and record.exc_info[0]:  # Its text is left out, as it may quote a request.
            frames = traceback.extract_tb(record.exc_info[2])
            entry["exception"] = record.exc_info[0].__name__
            entry["stack"] = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
        texts = {name: without_secrets(value) for name, value in entry.items() if isinstance(value, str)}
        return json.dumps(entry | texts, default=str)
