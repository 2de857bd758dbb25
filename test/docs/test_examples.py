"""Every example of the README and the docs runs, each page in a fresh process and an empty folder."""

import os
import shlex
import subprocess
import sys

import pytest

from test.docs.examples import PAGES, ROOT, RUNNABLE, blocks, examples


@pytest.fixture
def run_page(tmp_path):
    programs, folder = tmp_path / "bin", tmp_path / "work"
    programs.mkdir()
    folder.mkdir()
    for name, arguments in {"python": "", "tfbridge": "-m tfbridge"}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (programs / name).chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TFBRIDGE_")} | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "TFBRIDGE_CACHE_DIR": str(tmp_path / "cache"),
    }

    def run(page):
        command = [sys.executable, "-m", "test.docs.examples", str(page)]
        return subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
        )

    return run


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, run_page):
    pytest.importorskip("tensorflow")
    done = run_page(page)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_escapes_by_its_spelling(page):
    found = blocks(page)
    assert 2 * len(found) == page.read_text("utf-8").count("```")
    assert {block.language for block in found} <= {*RUNNABLE, "", "text", "json"}
    for block in found:
        if block.language == "python":
            compile(block.code, f"{page}:{block.line}", "exec")


@pytest.mark.parametrize(
    ("language", "code"), [("python", "assert False"), ("sh", "false | cat"), ("sh", "tfbridge ops NoSuchOp")]
)
def test_a_failing_example_fails_its_page_unless_it_is_marked(language, code, run_page, tmp_path):
    page, block = tmp_path / "page.md", f"```{language}\n{code}\n```\n"
    page.write_text(f"# Title\n\n{block}")
    done = run_page(page)
    assert done.returncode == 1
    assert f"{page}:4" in done.stderr or f'{page}", line 4' in done.stderr
    page.write_text(f"<!-- not run: it fails -->\n{block}")
    assert run_page(page).returncode == 0
