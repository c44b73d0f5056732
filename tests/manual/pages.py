"""The manual's pages, and the code that they show."""

import re
import textwrap

from tests.support.lab import ROOT

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [textwrap.dedent(code) for kind, code in _BLOCK.findall(PAGES[page]) if kind == language]


def prose(page):
    return _BLOCK.sub("", PAGES[page])


def spans(page):
    """What stands between backticks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def everywhere(find):
    """All that `find` finds, each with its page. If that were nothing, a test of them could not fail."""
    found = [(page, item) for page in PAGES for item in find(page)]
    assert found
    return found
