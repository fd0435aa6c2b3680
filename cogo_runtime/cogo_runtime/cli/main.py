"""The entry point: logging and exit status."""

import logging
import sys

from cogo_engine.errors import CogoError, brief
from cogo_runtime.cli.commands import app

BAD_INPUT = 2


def main() -> None:
    log = logging.getLogger("cogo")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="cogo")
    except CogoError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{brief(error)}. Check the path, its permissions and the free disk space.")
    except Exception as error:
        if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
            _fail("Out of memory. Repeat the command with a smaller --batch-size; it resumes.")
        # Python's own status, 1, is reserved for a failed release gate.
        log.exception("This is a fault in cogo-runtime. Please report it with the text below.")
        sys.exit(BAD_INPUT)


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(BAD_INPUT)
