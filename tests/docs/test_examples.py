"""Runs the manual's examples, and compares what they print with what it says."""

import re
from pathlib import Path

import pytest

from harness.docs import build_against_install, examples, run
from harness.server import ROOT

# tests/dropins runs the PyTorch pages, which need the kernels' wheel.
PAGES = sorted(page.name for page in (ROOT / "docs").glob("*.md") if "pytorch" not in page.name)


def blocks(language, pages=PAGES):
    return [(page, index) for page in pages for index in range(len(examples(page, language)))]


@pytest.mark.parametrize("page", sorted({page for page, _ in blocks("python")}))
def test_python(server, capsys, page):
    names = {}
    for example in examples(page, "python", server.address):
        exec(example.code, names)
        assert capsys.readouterr().out == (example.output or "")


def test_every_operator_has_an_example(client):
    code = "".join(example.code for example in examples("operator-examples.md", "python"))
    assert set(re.findall(r'run\(\s*"(\w+)"', code)) == client.describe().operators.keys()


@pytest.mark.parametrize(("page", "index"), blocks("sh", ["inference-protocol.md"]))
def test_shell(server, tmp_path, page, index):
    example = examples(page, "sh", server.address)[index]
    printed = run("bash", "-e", "-o", "pipefail", "-c", example.code, cwd=tmp_path)
    assert printed == example.output if example.output else "Inferences/Second" in printed


def test_in_process_library(tmp_path):
    (example,) = examples("library.md", "cpp")
    program = build_against_install(example.code, "deformd::kernels", tmp_path)
    assert run(program, env={}) == example.output
    assert "libgrpc" not in run("ldd", program)


def test_cpp_client(server, tmp_path):
    """That page has fragments, to which the frame gives their variables."""
    fragments = examples("client.md", "cpp", server.address)
    frame = Path(__file__).with_name("client_frame.cc.in").read_text()
    # Each may use what the earlier ones declare.
    nested = "".join("{\n" + fragment.code for fragment in fragments) + "}" * len(fragments)
    source = frame.replace("@FRAGMENTS@", nested).replace("@ADDRESS@", server.address)
    program = build_against_install(source, "deformd::client", tmp_path)
    assert run(program, env={}) == "float32[1, 2, 3, 3] 4 6 4\nfloat32[1, 4] 0 5 7\n"
    assert "libcuda" not in run("ldd", program)
