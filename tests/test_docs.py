import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_page(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL))
    exec(code, {"__name__": "page"})


# The README's code is run by test_the_swing_up, which has its certificate at hand.
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("docs/tutorial.md", "True"),
        ("docs/models.md", "[1.] [[0.685"),
        ("docs/extended.md", "[1.]"),
        ("docs/methods.md", "nan"),
        ("docs/proof.md", "sample 11, x1 = 5.1642"),
        ("docs/long-proofs.md", "True True"),
        ("docs/report.md", "next level = 1.25 * level + flow"),
        ("docs/tools.md", "('angle', 'angle_dot')"),
        ("docs/adaptation.md", "won 1000 of 1000"),
        ("docs/export.md", "moves the input by at most"),
    ],
)
def test_the_pages_code_runs(page, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("trimtab.proof.certify._default_work", lambda loop: 2e6)
    run_page(page)
    assert printed in capsys.readouterr().out


def test_the_manual_links_to_pages_and_tests_that_exist():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
    tests = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/*/*.py"))
    for name in re.findall(r"`(test_\w+)`", (ROOT / "docs/papers.md").read_text(encoding="utf-8")):
        assert f"def {name}(" in tests
