"""Copying a project as git and DVC would, and comparing the files of two copies."""

import hashlib
import os
import shutil


def contents(folder):
    """The bytes of each file under a folder, by its relative path."""
    files = (file for file in folder.rglob("*") if not file.is_dir())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def link_to_cache(folder, cache, link=os.symlink):
    """Replace each file with a link to a read-only one, as DVC does under `cache.type`.

    Files with the same bytes link to one file. `link` is `os.symlink` or `os.link`.
    """
    cache.mkdir(parents=True, exist_ok=True)
    for name, content in contents(folder).items():
        cached = cache / hashlib.md5(content).hexdigest()
        if not cached.exists():
            (folder / name).replace(cached)
            cached.chmod(0o444)
        (folder / name).unlink(missing_ok=True)
        link(cached, folder / name)


def clone(project, target):
    """A copy of a project with new inodes and times."""
    return shutil.copytree(project, target, copy_function=shutil.copyfile)
