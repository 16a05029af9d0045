"""The command line. Data goes to stdout, and everything else to stderr."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from corpuspipes._cli.arguments import parser
from corpuspipes._cli.messages import shown
from corpuspipes._errors import CorpusError


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    print(f"corpuspipes: warning: {shown(message)}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # JSON's own escape, for lone surrogates.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            getattr(import_module(f"{__name__}.{arguments.module}"), f"run_{arguments.command}")(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit would complain.
    except KeyboardInterrupt:
        return 130
    except (CorpusError, OSError, ValueError, TypeError, LookupError, AssertionError) as error:
        print(f"corpuspipes: {shown(error)}", file=sys.stderr)
        return 1
    return 0
