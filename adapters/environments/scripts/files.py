"""Reads and writes this machine's files for the tools.

A sandbox's supervisor runs this same file inside, so it uses only a few modules of the standard library.
"""

import errno
import os
import stat
import sys
from contextlib import suppress

CHUNK_BYTES = 1 << 24


def read(path: str, limit: int, offset: int = 0) -> bytes:
    """Returns at most `limit` bytes of a regular file, from `offset`."""
    with open(_open_regular(path, os.O_RDONLY), "rb") as file:
        file.seek(min(offset, sys.maxsize))
        chunks = []
        while limit > 0 and (chunk := file.read(min(limit, CHUNK_BYTES))):  # one read would allocate all of `limit`
            chunks.append(chunk)
            limit -= len(chunk)
        return b"".join(chunks)


def write(path: str, content: bytes) -> None:
    """Writes a file atomically by a rename, or in place if a rename would change more than the content."""
    real = resolve(path)
    try:
        if path.endswith("/"):
            raise failure(errno.EISDIR, path)
        try:
            old = _open_regular(real, os.O_WRONLY)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(real), exist_ok=True)
            return _replace(real, content, None)
        try:
            if os.fstat(old).st_nlink > 1 or not _replaced(real, content, old):
                _overwrite(old, content)
        finally:
            os.close(old)
    except OSError as error:
        raise failure(error.errno or errno.EIO, path) from None


def resolve(path: str) -> str:
    """Returns the real path, whether or not it exists, and raises `OSError` if that cannot be told.

    A lenient `realpath` gives up at a loop or a very long path, and returns the rest with its links unfollowed.
    """
    try:
        return os.path.realpath(checked(path), strict=True)
    except (FileNotFoundError, NotADirectoryError):
        real = os.path.realpath(path)
    if os.path.realpath(real) != real:
        raise failure(errno.ELOOP, path)
    return real


def checked(path: str) -> str:
    """Returns the path, or raises `OSError` if it holds a NUL."""
    if "\0" in path:
        raise OSError(errno.EINVAL, "A path cannot hold a NUL character", path)
    return path


def failure(number: int, path: str) -> OSError:
    """Returns the `OSError` for an error number and a path."""
    return OSError(number, "Not a regular file" if number == errno.ENXIO else os.strerror(number), path)


def _open_regular(path: str, flags: int) -> int:
    """Opens a regular file, and refuses any other kind.

    It checks first, since opening a device can have effects, and again after, since the path may have changed.
    """
    _require_regular(os.stat(checked(path)), path)
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        _require_regular(os.fstat(descriptor), path)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _require_regular(status: os.stat_result, path: str) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise failure(errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.ENXIO, path)


def _replaced(path: str, content: bytes, old: int) -> bool:
    """Tries to replace a file by a rename, and returns whether it could.

    It cannot where the folder is read-only, the owner is another user, or the file is a mount point.
    """
    try:
        _replace(path, content, old)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL, errno.EBUSY, errno.EROFS):
            raise
        return False
    return True


def _replace(path: str, content: bytes, old: int | None) -> None:
    draft = os.path.join(os.path.dirname(path), f".runtime-{os.urandom(6).hex()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if old is None else 0o600)
    try:
        _write_at(descriptor, content, 0)
        if old is not None:
            _copy_attributes(old, descriptor)
        os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    finally:
        os.close(descriptor)


def _copy_attributes(old: int, new: int) -> None:
    status = os.fstat(old)
    os.fchown(new, status.st_uid, status.st_gid)
    if sys.platform == "linux":
        with suppress(OSError):  # not every file system has them
            for name in os.listxattr(old):
                with suppress(OSError):
                    os.setxattr(new, name, os.getxattr(old, name))
    os.fchmod(new, stat.S_IMODE(status.st_mode))


def _overwrite(descriptor: int, content: bytes) -> None:
    """Writes a file in place.

    The part that needs new room goes first, so that a full disk leaves the old content.
    """
    size = os.fstat(descriptor).st_size
    try:
        _write_at(descriptor, content[size:], size)
    except OSError:
        os.ftruncate(descriptor, size)
        raise
    _write_at(descriptor, content[:size], 0)
    os.ftruncate(descriptor, len(content))
    os.fsync(descriptor)


def _write_at(descriptor: int, content: bytes, offset: int) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.seek(offset)
        file.write(content)


def main(operation: str, *arguments: str) -> int:
    """Runs one operation as a program: content on stdin or stdout, and the error's number as the exit code."""
    try:
        with open(0, "rb") as source, open(1, "wb") as output:
            if operation == "read":
                output.write(read(arguments[0], int(arguments[1]), int(arguments[2])))
            elif operation == "write":
                write(arguments[0], source.read())
            else:
                output.writelines(os.fsencode(resolve(path)) + b"\0" for path in arguments)
    except OSError as error:
        return error.errno or errno.EIO
    return 0
