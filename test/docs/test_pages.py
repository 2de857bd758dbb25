"""What the pages say of the code, and of each other, is current."""

import re

import pytest

from test.docs.examples import PAGES, ROOT
from test.support.command import command
from tfbridge.cli.dispatch import SUBCOMMANDS


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_table_of_ops_is_current():
    page = (ROOT / "docs/ops.md").read_text("utf-8")
    table = page[page.index("| Family") :]
    assert table == command("ops", "--markdown").out, "docs/extending.md says how to write it again"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name})" not in prose(readme)] == []


def test_the_commands_page_has_every_flag_and_no_other():
    helps = "".join(command(name, "--help").out.partition("Flags:")[2] for name in SUBCOMMANDS)
    defined = set(re.findall(r"^  --(\w+)", helps, re.MULTILINE))
    documented = set(re.findall(r"--(?:no)?([a-z_]+)", (ROOT / "docs/command.md").read_text("utf-8")))
    assert documented == defined
