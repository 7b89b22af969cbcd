"""The Python in the README and the manual runs."""

import re
from pathlib import Path

import pytest

from processes import run_script

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_on_a_page(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    assert run_script("".join(blocks)) == ""
