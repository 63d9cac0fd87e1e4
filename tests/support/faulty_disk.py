"""A disk that remembers what was never synced, so that it can lose it.

It wraps the primitives of `trainer/files/disk.py`, which go on changing a real folder. It promises only
what POSIX does: a file's bytes last once the file is synced, and a name once its folder is. Of the rest
any subset may last, except that a rename or an exchange is all or nothing. A commit of the log always lasts.
"""

import errno
import os
import shutil
import sqlite3
from contextlib import contextmanager

from elver.ledger.log import Log
from elver.trainer.files import disk

PRIMITIVES = ("write", "copy", "link", "make_folder", "rename", "exchange", "remove", "sync")
REAL = {name: getattr(disk, name) for name in PRIMITIVES}
LOSSES = ("everything", "bytes", "names", "some")

_NEED_ROOM = ("write", "copy", "link", "make_folder")
_NOT_MODELLED = (".db", ".db-journal", ".db-wal", ".db-shm", ".head", ".lock", "status.json")


class Crash(BaseException):
    """The process has died. Whatever it tries to write while unwinding raises this again."""


class Node:
    """A file's bytes, a link's target or a folder's names: as they are now, and as last synced."""

    __slots__ = ("now", "synced")

    def __init__(self, now, synced=None):
        self.now = now
        self.synced = synced if synced is not None else dict(now) if isinstance(now, dict) else now


def load(path):
    if os.path.islink(path):
        return Node(os.readlink(path))
    if os.path.isdir(path):
        names = (name for name in sorted(os.listdir(path)) if not name.endswith(_NOT_MODELLED))
        return Node({name: load(f"{path}/{name}") for name in names})
    return Node(read(path))


def clone(node):
    if isinstance(node.now, dict):
        return Node({name: clone(child) for name, child in node.now.items()})
    return Node(node.now)


def store(node, path):
    if isinstance(node.now, dict):
        os.mkdir(path)
        for name, child in node.now.items():
            store(child, f"{path}/{name}")
    elif isinstance(node.now, str):
        os.symlink(node.now, path)
    else:
        with open(path, "wb", buffering=0) as file:
            file.write(node.now)


def read(path):
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _set(names, name, node):
    if node is None:
        names.pop(name, None)
    else:
        names[name] = node


class FaultyDisk:
    def __init__(self, root, tree, before):
        """`before(operation, *arguments)` is called ahead of each durable operation."""
        self.root, self._tree, self._before = str(root), tree, before
        self._unsynced = []
        self.dead = self.files_full = self.log_full = False
        self.free_bytes = 10**12

    def patches(self):
        writing = Log.writing

        @contextmanager
        def committing(log):
            self._begin("commit")
            with writing(log):
                yield
                if self.log_full:
                    raise sqlite3.OperationalError("database or disk is full")

        wrapped = [(disk, name, self._wrap(name)) for name in PRIMITIVES]
        return [*wrapped, (Log, "writing", committing), (disk, "free_bytes", lambda path: self.free_bytes)]

    def _begin(self, operation, *arguments):
        if self.dead:
            raise Crash
        self._before(operation, *arguments)

    def _wrap(self, name):
        def primitive(*arguments):
            self._begin(name, *arguments)
            if self.files_full and name in _NEED_ROOM:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            getattr(self, f"_{name}")(*arguments)

        return primitive

    def _parts(self, path):
        path = str(path)
        assert path.startswith(self.root), f"{path} is outside the run"
        return path[len(self.root) :].split("/")[1:]

    def _node(self, parts):
        node = self._tree
        for name in parts:
            node = node.now[name]
        return node

    def _entry(self, path):
        *folder, name = self._parts(path)
        return self._node(folder), name

    def _change(self, *entries):
        """Names that change together or not at all."""
        for folder, name, node in entries:
            _set(folder.now, name, node)
        self._unsynced.append(entries)

    def _write(self, path, data):
        REAL["write"](path, data)
        folder, name = self._entry(path)
        if name not in folder.now:
            self._change((folder, name, Node(b"")))
        folder.now[name].now = data

    def _copy(self, source, target):
        if os.path.isdir(source):
            REAL["copy"](source, target)  # which is made of the other primitives
        else:
            self._write(target, read(source))

    def _link(self, source, target):
        os.link(source, target)
        try:
            node = self._node(self._parts(source))
        except KeyError:  # made behind the model's back
            node = load(source)
        self._change((*self._entry(target), node))

    def _exchange(self, one, other):
        REAL["exchange"](one, other)
        (folder, name), (other_folder, other_name) = self._entry(one), self._entry(other)
        self._change(
            (folder, name, other_folder.now[other_name]), (other_folder, other_name, folder.now[name])
        )

    def _make_folder(self, path):
        REAL["make_folder"](path)
        self._change((*self._entry(path), Node({})))

    def _rename(self, source, target):
        REAL["rename"](source, target)
        folder, name = self._entry(source)
        self._change((folder, name, None), (*self._entry(target), folder.now[name]))

    def _remove(self, path):
        if os.path.lexists(path):
            REAL["remove"](path)
            self._unlink(*self._entry(path))

    def _unlink(self, folder, name):
        node = folder.now[name]
        for child in list(node.now) if isinstance(node.now, dict) else ():
            self._unlink(node, child)
        self._change((folder, name, None))

    def _sync(self, path):
        os.stat(path)
        self._flush(self._node(self._parts(path)))

    def _flush(self, node):
        if not isinstance(node.now, dict):
            node.synced = node.now
            return
        waiting = []
        for entries in self._unsynced:
            if entries[0][0] is node or entries[-1][0] is node:
                self._make_last(entries)
            else:
                waiting.append(entries)
        self._unsynced = waiting

    @staticmethod
    def _make_last(entries):
        for folder, name, node in entries:
            _set(folder.synced, name, node)

    def notice(self, path):
        """Someone else has changed `path`, durably."""
        folder, here, parts = self._tree, self.root, self._parts(path)
        for depth, name in enumerate(parts, 1):
            self._flush(folder)
            here = f"{here}/{name}"
            if depth == len(parts) or name not in folder.now:
                node = load(here) if os.path.lexists(here) else None
                _set(folder.now, name, node)
                _set(folder.synced, name, node)
                return
            folder = folder.now[name]

    def lose_power(self, loss, random):
        """Lose the unsynced bytes, the unsynced names, everything unsynced, or some of each."""
        for entries in self._unsynced:
            if loss == "bytes" or (loss == "some" and random.random() < 0.5):
                self._make_last(entries)

        def survivor(node):
            if isinstance(node.now, dict):
                return Node({name: survivor(child) for name, child in node.synced.items()})
            if loss == "some" and node.now != node.synced:
                return Node(random.choice((node.synced, node.now[: len(node.now) // 2], node.now)))
            return Node(node.now if loss == "names" else node.synced)

        left = survivor(self._tree)
        _restore(self.root, self._tree, left)
        self._tree, self._unsynced = left, []


def _restore(path, current, wanted):
    if current and wanted and isinstance(current.now, dict) and isinstance(wanted.now, dict):
        for name in current.now.keys() | wanted.now.keys():
            _restore(f"{path}/{name}", current.now.get(name), wanted.now.get(name))
    elif not (current and wanted and current.now == wanted.now):
        if os.path.lexists(path):
            (shutil.rmtree if isinstance(current.now, dict) else os.unlink)(path)
        if wanted:
            store(wanted, path)
