import re
from pathlib import Path

from countermark.cli.demo import DEMO_MODEL

PAGE = Path(__file__).parents[1] / "docs/python.md"


def test_the_python_examples_run(toy_folder):
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    assert len(examples) >= 5
    exec("\n".join(examples).replace(DEMO_MODEL, toy_folder), {})
