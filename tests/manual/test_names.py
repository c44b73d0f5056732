"""Whatever the manual links to or names exists."""

import pkgutil
import re
import shlex
import typing
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

from hotpool.cli import app
from hotpool_core.settings import Settings, parse
from tests.manual.pages import PAGES, blocks, everywhere, prose, spans
from tests.support.lab import ROOT

CLI = typer.main.get_command(app)
FLAGS_OF_VLLM = {
    *("--enable-lora", "--gpu-memory-utilization", "--lora-modules"),
    *("--compilation-config", "--enable-auto-tool-choice", "--enforce-eager", "--max-num-seqs"),
    *("--scheduler-cls", "--scheduling-policy", "--speculative-config", "--tool-call-parser", "--tool-server"),
}
MADE_BY_THE_READER = {"deploy/.env", "deploy/tls/"}


def links(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if not link.startswith("https://")]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    file, _, anchor = link.partition("#")
    target = ((ROOT / page).parent / (file or Path(page).name)).resolve()
    return target.exists() and (not anchor or anchor in anchors(target.relative_to(ROOT.resolve()).as_posix()))


def test_links_and_their_anchors_resolve():
    assert [found for found in everywhere(links) if not resolves(*found)] == []


def test_the_readme_lists_every_page():
    assert PAGES.keys() - set(links("README.md")) == {"README.md"}


def test_each_page_for_users_and_operators_opens_with_an_example():
    pages = [page for page in PAGES if page.startswith(("docs/using/", "docs/running/"))]
    assert pages
    assert [page for page in pages if "```" not in PAGES[page].partition("\n## ")[0]] == []


def test_the_repositorys_files_that_it_names_exist():
    folders = tuple(f"{path.name}/" for path in ROOT.iterdir() if path.is_dir())
    named = everywhere(lambda page: {s for s in spans(page) if s.startswith(folders)} - MADE_BY_THE_READER)
    assert [(page, path) for page, path in named if not (ROOT / path).exists()] == []


def test_the_pages_that_the_source_names_exist():
    files = [*ROOT.glob("[!.]*/hotpool*/**/*.py"), *ROOT.glob("deploy/*.*")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert named
    assert named <= PAGES.keys()


def shell_lines(page):
    return [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()] + spans(page)


def test_make_has_each_target():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    shown = everywhere(lambda page: [line.split()[1] for line in shell_lines(page) if line.startswith("make ")])
    assert [(page, target) for page, target in shown if target not in targets] == []


def commands(page):
    """The words after each `hotpool`."""
    called = re.compile(r"(?:^|\$\(|/bin/|gateway-1 )hotpool ([^)>]+)")
    return [shlex.split(words, comments=True) for line in shell_lines(page) for words in called.findall(line)]


def flags_of(command):
    return {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}


def unknown_words(words):
    command, words = CLI, list(words)
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        if (name := words.pop(0)) not in command.commands:
            return [name]
        command = command.commands[name]
    return [word for word in words if word.startswith("-") and word not in flags_of(command)]


def test_each_command_exists_with_its_flags():
    assert [(page, words) for page, words in everywhere(commands) if unknown_words(words)] == []


def all_flags(command):
    return flags_of(command).union(*map(all_flags, getattr(command, "commands", {}).values()))


def test_each_flag_that_is_named_alone_belongs_to_a_command():
    def flags(page):  # those in performance.md are the benchmarks'
        return [span.split()[0] for span in spans(page) if span.startswith("--") and page != "docs/performance.md"]

    known = all_flags(CLI) | FLAGS_OF_VLLM
    assert [(page, flag) for page, flag in everywhere(flags) if flag not in known] == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")])
def test_the_example_settings_load(page):
    for text in blocks(page, "yaml"):
        secrets = dict.fromkeys(re.findall(r"\$\{(\w+_SECRET)\}", text), "s" * 32)
        settings = parse(text, source=page, environ=secrets)
        assert settings.models or settings.tool_servers or settings.projects or settings.auth.oidc


def keys_of(kind):
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return set(kind.model_fields).union(*(keys_of(field.annotation) for field in kind.model_fields.values()))
    return set().union(*map(keys_of, typing.get_args(kind)))


def test_every_setting_is_described():
    pages = "docs/running/settings.md", "docs/running/limits.md"
    code = " ".join(text for page in pages for text in spans(page) + blocks(page, "yaml"))
    assert keys_of(Settings) - set(re.findall(r"\w+", code)) == set()


def test_every_key_in_the_tables_of_settings_exists():
    first_cells = re.findall(r"^\| (`[a-z][^|]+)\|", PAGES["docs/running/settings.md"], re.MULTILINE)
    listed = set(re.findall(r"\w+", " ".join(first_cells)))
    assert listed
    assert listed - keys_of(Settings) == set()


def test_each_python_name_can_be_imported():
    def names(page):
        code = "\n".join(spans(page) + blocks(page, "python"))
        imported = re.findall(r"^from (hotpool[\w.]*) import (\w+)", code, re.MULTILINE)
        dotted = re.findall(r"(?<![\w/.~-])hotpool\.(?!yaml|db|key)[\w.]+", code)
        return [*map(".".join, imported), *dotted]

    for _, name in everywhere(names):
        assert pkgutil.resolve_name(name)
