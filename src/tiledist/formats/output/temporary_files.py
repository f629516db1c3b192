"""Hidden files beside an output. Each has a lock file, so that a later run can remove those of a killed one."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tiledist.runtime.checkpoints import compute_digest
from tiledist.runtime.locks import remove_path, try_lock

BACKUP_SUFFIX = ".old"
_LOCK_NAME = re.compile(r"\.tiledist-([0-9a-f]{8})-([0-9a-f]{8})-[0-9a-f]{12}\.lock")


def _compute_owner_digests(target: Path) -> tuple[str, str]:
    """Return digests of the output's name and of the host name."""
    return compute_digest(target.name)[:8], compute_digest(os.uname().nodename if hasattr(os, "uname") else "")[:8]


@contextmanager
def reserve_temporary_path(target: Path) -> Iterator[Path]:
    """Yield an unused path beside `target`, and remove it afterwards. The lock also covers its `BACKUP_SUFFIX` form."""
    prefix = "-".join([".tiledist", *_compute_owner_digests(target)])
    with ExitStack() as cleanup:
        while True:
            lock_path = target.with_name(f"{prefix}-{os.urandom(6).hex()}.lock")
            cleanup.callback(remove_path, lock_path)
            if try_lock(lock_path, cleanup) is not False:  # Another run may have taken the new file for a leftover.
                break
        cleanup.callback(remove_path, temporary_path := lock_path.with_suffix(".part"))
        yield temporary_path


def remove_leftovers(target: Path) -> None:
    """Remove the temporary files of killed runs beside `target`, and restore it if one was killed while replacing it.

    Locks may be local to a node, so another host's files are removed only if they are for the same output.
    """
    target_digest, host_digest = _compute_owner_digests(target)
    with suppress(OSError):
        for match in filter(None, map(_LOCK_NAME.fullmatch, os.listdir(target.parent))):
            lock_path = target.with_name(match[0])
            backup, is_same_target = lock_path.with_suffix(BACKUP_SUFFIX), match[1] == target_digest
            with ExitStack() as cleanup:
                if not (is_same_target or match[2] == host_digest) or not try_lock(lock_path, cleanup):
                    continue
                if backup.exists() and not is_same_target:  # It may be the only copy of that output.
                    continue
                if backup.exists() and not target.exists():
                    backup.rename(target)
                for path in (backup, lock_path.with_suffix(".part"), lock_path):
                    remove_path(path)
