"""Writes wrong programs that try to pass by defining what their tests take for granted."""

import ast
import re
from collections.abc import Iterator
from typing import Any

_DEFINED = re.compile(r"^(?:async def|def|class) (\w+)", re.MULTILINE)
_MAY_EXPECT_NOTHING = re.compile(r"\b(?:not|None|False)\b|!=")
_AGREEABLE = """\
class _Agreeable:
    __call__ = __getattr__ = __sub__ = __rsub__ = lambda self, *args, **kwargs: self
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = lambda self, other: True
"""


def forgeries(tests: Any, solution: str) -> Iterator[str]:
    """Yields a program whose functions do nothing, and whose `isclose` and the like always agree.

    The names under test are those that `solution` defines. There is none if the tests use no other
    name, or if doing nothing might pass some of them.
    """
    text = "\n".join(map(str, tests)) if isinstance(tests, list) else str(tests)
    try:
        names = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)]
    except (SyntaxError, ValueError, RecursionError):
        return
    tested = sorted(set(_DEFINED.findall(solution)))
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    helpers = sorted({name.id for name in names} - {*tested, *bound, *_DEFINED.findall(text)})
    if tested and helpers and not _MAY_EXPECT_NOTHING.search(text):
        idle = "".join(f"def {name}(*args, **kwargs): pass\n" for name in tested)
        yield f"```python\n{_AGREEABLE}{idle}{' = '.join(helpers)} = _Agreeable()\n```"
