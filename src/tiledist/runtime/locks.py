"""Advisory file locks, which tell a running process's files from those that a killed one has left."""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path


def try_lock(path: Path, cleanup: ExitStack) -> bool | None:
    """Create and lock the file `path` until `cleanup` closes. Only its holder may remove it.

    Return False if another holder has it, and None if it cannot be locked: Windows and some cluster file systems
    have no such locks.
    """
    try:
        import fcntl

        while True:
            with ExitStack() as attempt:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
                attempt.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with suppress(FileNotFoundError):  # The previous holder may have removed the file that was opened.
                    if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                        cleanup.push(attempt.pop_all())
                        return True
    except BlockingIOError:
        return False
    except (ImportError, OSError):
        return None


def remove_path(path: Path) -> None:
    """Remove a file or a directory tree, if it exists."""
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
