"""One JSON object per line on stderr. Nothing from a request is ever logged."""

import contextlib
import json
import logging
import re
import sys
import threading
import time
import traceback
from datetime import UTC, datetime
from queue import Full, Queue

_LOGGER = logging.getLogger("slatewise")
_MOST_UNWRITTEN_LINES = 1000
_FLUSH_SECONDS = 1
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
    handler = _BackgroundHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _LOGGER.setLevel(level.upper())


class _BackgroundHandler(logging.Handler):
    """Writes on a thread of its own, so that a stalled reader of stderr loses lines and stalls no call."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: Queue[str] = Queue(_MOST_UNWRITTEN_LINES)
        threading.Thread(target=self._keep_writing, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(self.format(record))
        except Full:
            pass
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        """Wait a moment for the lines to be written."""
        give_up = time.monotonic() + _FLUSH_SECONDS
        while self._lines.unfinished_tasks and time.monotonic() < give_up:
            time.sleep(0.005)

    def _keep_writing(self) -> None:
        while True:
            line = self._lines.get()
            with contextlib.suppress(OSError):
                sys.stderr.write(f"{line}\n")
            self._lines.task_done()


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
