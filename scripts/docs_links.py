"""A hook for MkDocs. The manual links to examples outside its folder, so the site gets them as text files."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)[^)]*\)")


def on_files(files, config):
    for path in {path for page in files.documentation_pages() for path in OUTSIDE.findall(page.content_string)}:
        files.append(File.generated(config, f"files/{path}.txt", content=(ROOT / path).read_bytes()))


def on_page_markdown(markdown, **_):
    return OUTSIDE.sub(r"](files/\1.txt)", markdown)
