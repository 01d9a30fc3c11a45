"""Copying a project as git and DVC would, and comparing the files of two copies."""

import hashlib
import shutil


def contents(folder):
    """The bytes of each file under a folder, by its relative path."""
    files = (file for file in folder.rglob("*") if not file.is_dir())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def link_to_cache(folder, cache):
    """Replace each file with a link to a read-only one, as DVC does with `cache.type symlink`."""
    cache.mkdir(parents=True, exist_ok=True)
    for name, content in contents(folder).items():
        cached = cache / hashlib.md5(content).hexdigest()
        (folder / name).replace(cached)
        cached.chmod(0o444)
        (folder / name).symlink_to(cached)


def clone(project, target):
    """A copy of a project with new inodes and times."""
    return shutil.copytree(project, target, copy_function=shutil.copyfile)
