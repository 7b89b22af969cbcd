"""The Python on the manual's page runs."""

import re
from pathlib import Path

from processes import run_script


def test_the_example():
    page = (Path(__file__).parents[2] / "docs/experts.md").read_text()
    (block,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert run_script(block) == ""
