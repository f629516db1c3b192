"""The command group, and the conversion of exceptions to error messages and exit statuses."""

import csv
import os
import warnings
from collections.abc import Sequence
from importlib import import_module

import click

from tiledist import __version__
from tiledist.cli.messages import print_message
from tiledist.cli.parser import build_click_command

_COMMANDS = {
    "pairwise": ("pairwise", "run_pairwise"),
    "knn": ("search", "run_knn"),
    "radius": ("search", "run_radius"),
    "dedupe": ("dedupe", "run_dedupe"),
    "cmeans": ("cmeans", "run_cmeans"),
    "index": ("index", "GROUP"),
    "merge": ("merge", "run_merge"),
    "compare": ("compare", "run_compare"),
    "similarity": ("analysis", "run_similarity"),
    "association": ("analysis", "run_association"),
    "fuzzy": ("analysis", "run_fuzzy"),
    "metrics": ("metrics", "run_metrics"),
    "doctor": ("doctor", "run_doctor"),
}
"""Each command's module in `tiledist.cli.commands`, and the name of its function or its group of subcommands."""


class _LazyGroup(click.Group):
    """A command group that imports only the requested command."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            raise click.NoSuchCommand(name, possibilities=_COMMANDS, ctx=context)
        module, function = _COMMANDS[name]
        command = getattr(import_module(f"{__package__}.commands.{module}"), function)
        return command if isinstance(command, click.Group) else build_click_command(name, command)


@click.group(cls=_LazyGroup, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="tiledist %(version)s", help="Show the version.")
@click.pass_context
def _run_root_command(context: click.Context) -> None:
    """Exact pairwise distances, neighbor search and fuzzy c-means, on a GPU or the CPU.

    \b
    Examples:
      tiledist knn examples/iris.csv -k 3
      tiledist pairwise counts.tsv --id sample --metric braycurtis -o matrix.tsv
      tiledist knn --help
    """
    if context.invoked_subcommand is None:
        print(context.get_help())


def run_cli(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. An error or a warning is one line on standard error."""
    # The csv module's default limit, 128 KiB per field, is too small for a column of documents.
    csv.field_size_limit(1 << 26)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_message("warning", str(message))
        try:
            with _run_root_command.make_context("tiledist", list(arguments)) as context:
                _run_root_command.invoke(context)
        except click.exceptions.Exit as exit_request:
            return exit_request.exit_code
        except click.ClickException as error:
            print_message("error", f"{error.format_message().removesuffix('.')} (see --help)")
            return error.exit_code
        except BrokenPipeError:
            raise
        except Exception as error:
            if os.environ.get("TILEDIST_TRACEBACK"):
                raise
            print_message("error", _format_error(error))
            return 1
    return 0


def _format_error(error: Exception) -> str:
    if isinstance(error, ValueError | TypeError | RuntimeError | OSError | MemoryError):
        return str(error) or type(error).__name__
    return f"unexpected {type(error).__name__}: {error} (set TILEDIST_TRACEBACK=1 for a traceback)"
