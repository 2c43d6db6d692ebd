import ast
import re
import subprocess
import sys
from pathlib import Path

import latentjax

ROOT = Path(__file__).parents[1]


def test_imports_point_up_the_list_in_the_architecture_page():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    order = ["errors", *re.findall(r"^\| `(\w+)/`", page, re.M)]
    wrong = []
    for path in (ROOT / "latentjax").glob("*/**/*.py"):
        own = order.index(path.relative_to(ROOT).parts[1])
        names = [node.module for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        wrong += [
            (path, name) for name in names if name.startswith("latentjax.") and order.index(name.split(".")[1]) > own
        ]
    assert wrong == []


def test_every_public_name_exists_and_is_in_the_reference():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in latentjax.__all__ if not (callable(getattr(latentjax, name)) and f"`{name}" in page)] == []


def test_what_workers_run_does_not_import_jax():
    code = "import sys, latentjax.evaluation.conventional, latentjax.report.plots; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
