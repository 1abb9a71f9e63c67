"""The examples of docs/python.md that need no framework run here, in order."""

import re
from pathlib import Path

from rig import run

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_examples_run():
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    plain = [example for example in examples if not re.search("cupy|numba|torch", example)]
    assert len(plain) >= 3
    run("\n".join(["import rig", *plain, "assert rig.verdict() == ''"]))
