"""MkDocs hooks that let the same Markdown work on GitHub and in the site.

Links are written for the repository, where pages in docs/ link to files outside it, such as
`../CHANGELOG.md`. The site is built from docs/ alone. So these hooks add the README, as the home
page, and every outside file that a page links to, and adjust the links to match.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).parent
ROOT = DOCS.parent


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the files outside docs/, each under its path from the repository's root."""
    outside = {"README.md"}
    outside.update(
        re.findall(r"\]\((?!docs/|http)([^)#]+)", (ROOT / "README.md").read_text("utf-8"))
    )
    for page in DOCS.glob("*.md"):
        outside.update(re.findall(r"\]\(\.\./([^)#]+)", page.read_text("utf-8")))
    for path in sorted(outside):
        if (ROOT / path).is_file():  # MkDocs reports any other as a broken link
            files.append(File(path, str(ROOT), config.site_dir, config.use_directory_urls))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """In the site, the files of docs/ and those of the root are side by side."""
    if page.file.src_dir == str(ROOT):
        return markdown.replace("](docs/", "](")
    return markdown.replace("](../", "](")
