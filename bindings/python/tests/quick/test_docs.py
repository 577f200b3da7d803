import re
from pathlib import Path

from oracle import assert_close, attend

import omniattn
from omniattn import _device

PAGE = (Path(__file__).parents[4] / "docs/python.md").read_text()


def test_the_examples_run(monkeypatch):
    monkeypatch.setitem(_device._shared, None, omniattn.get_device("reference"))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.S):
        exec(example, names)
    visible = names["mask"].to_dense()
    assert_close(names["out"], attend(names["q"], names["k"], names["v"], visible)[0])


def test_every_keyword_and_public_name_is_on_the_page():
    for name in (*omniattn.Options.__annotations__, *omniattn.__all__):
        assert re.search(rf"`(omniattn\.)?{name}[`(]", PAGE), name
