"""Bringing the files that `stapes init` copied up to date, with the user's edits.

Each file gets a three-way merge, block by block. Throughout, `base` is the file as the project's
version shipped it, `user` is the project's copy, and `new` is the file as it is shipped today.
"""
