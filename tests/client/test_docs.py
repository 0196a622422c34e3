import re

from tests.support.programs import ROOT


def test_the_examples_of_the_python_page_hold(server):
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    examples = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    names = {}
    exec(examples.replace("localhost:50051", server.address), names)
    assert names["slate"].applied.policy == "default"
