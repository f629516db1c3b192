"""Replace outputs with their finished files: all of them, or none."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from tiledist.formats.output.temporary_files import BACKUP_SUFFIX, reserve_temporary_path
from tiledist.runtime.locks import remove_path
from tiledist_kernels.signals import defer_signals


def _create_backup(target: Path, reservations: ExitStack) -> Path:
    """Back up an existing output under a hidden name. With hard links, a file also keeps its original name."""
    backup = reservations.enter_context(reserve_temporary_path(target)).with_suffix(BACKUP_SUFFIX)
    try:
        os.link(target, backup)
    except OSError:  # A directory cannot be renamed over another, so for a moment the output is absent.
        target.rename(backup)
    return backup


def _restore_backup(finished_path: Path, target: Path, backup: Path | None) -> None:
    if not finished_path.exists():
        target.replace(finished_path)
    if backup is not None:
        backup.replace(target)
        remove_path(backup)  # Renaming one link to a file over another does nothing.


def replace_outputs(replacements: Sequence[tuple[Path, Path]]) -> None:
    """Rename each finished file or directory to its target. If one rename fails, undo those before it."""
    backups = []
    with defer_signals(), ExitStack() as reservations, ExitStack() as rollback:
        for finished_path, target in replacements:
            needs_backup = target.is_dir() or (len(replacements) > 1 and target.exists())
            backups.append(_create_backup(target, reservations) if needs_backup else None)
            rollback.callback(_restore_backup, finished_path, target, backups[-1])
            finished_path.replace(target)
        rollback.pop_all()
        for backup in filter(None, backups):
            remove_path(backup)
