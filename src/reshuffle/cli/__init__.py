"""This is the `reshuffle` command. Each subcommand is a file that imports heavy modules on use."""

import atexit
import gc
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from reshuffle import __version__
from reshuffle.cli import compare, diagnose, fit, output, plan, predict, reproduce

# Without Rich's boxes, `--help` starts sooner and a mistake in usage ends on one unwrapped line.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(fit.fit)
app.command()(predict.predict)
app.command()(compare.compare)
app.command()(plan.plan)
app.command()(diagnose.diagnose)
app.add_typer(reproduce.app, name="reproduce")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"reshuffle {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Shuffling gradient methods: SGD without replacement, compiled and certified."""


def main(args: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 2 for a user's mistake, 130 for Ctrl-C, 143 for SIGTERM."""
    atexit.register(gc.freeze)  # or Python's last collections add half a second to Ctrl-C
    # Unwinding, rather than dying on the spot, removes temporary and half-written files.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: output.note(f"warning: {message}")
            app(args, prog_name="reshuffle")
    except (ValueError, OSError, MemoryError) as error:
        output.note(f"error: {_cause(error)}")
        sys.exit(2)
    finally:
        signal.signal(signal.SIGTERM, before)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return " ".join(str(error).splitlines())
