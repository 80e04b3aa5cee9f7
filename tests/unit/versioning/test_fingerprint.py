"""Digests and fingerprints of source files."""

import pytest

from snakesweep.versioning.fingerprint import create_snapshot, hash_file


def run_experiment(project, body):
    project.write_experiment(body)
    project.run_in_process()
    return project.pop_calls()


VARIED_SYNTAX = b"""
import os.path as p
class A(B, metaclass=M):
    async def f(self, a, /, b=None, *c: int, d=..., **e) -> None:
        return f"{a!r:>{b}.2f} {c=} {{x}}" f"{d:{e}}" "\\N{SNOWMAN}", {**e}, a[1:, ::2], lambda: 0
match x:
    case [None, {"a": 1, **r}] | A(b=True) if (y := 1): pass
"""


def test_hash_file_ignores_comments_docstrings_and_formatting():
    plain = b"def f(x):\n    return [x, 'a', 1.0]\n"
    reformatted = (
        b'"""Doc."""\r\n\r\ndef f(x):  # why\r\n  "doc"\r\n  return [x,\r\n   u"a", 1.,]\r\n'
    )
    assert hash_file("a.py", plain) == hash_file("a.py", reformatted)
    for old, new in [(b"1.0", b"1"), (b"[x, ", b"[[x], "), (b"'a'", b"b'a'"), (b"(x)", b"(*x)")]:
        assert hash_file("a.py", plain.replace(old, new)) != hash_file("a.py", plain)
    assert hash_file("a.sh", b"# why\n\nrun 1\n") == hash_file("a.sh", b"run 1\n")
    assert hash_file("a.sh", b"run 2\n") != hash_file("a.sh", b"run 1\n")


def test_hash_file_with_varied_syntax_equals_stored_digest():
    # A stored value, since a change would run_experiment every user's finished trials.
    assert hash_file("a.py", VARIED_SYNTAX) == "238cea88e7f4d58"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b"import os", "71338dc0e84384d"),
        (b"from . import a as b\ndef f(x: int = 1): return f'{x!r:>3} {b}'", "9f1d69e1a8e460f"),
    ],
)
def test_file_digest_equals_that_of_python_311(source, expected):
    assert hash_file("a.py", source) == expected


def test_file_digest_distinguishes_lazy_import():
    assert hash_file("a.py", b"lazy import os") != hash_file("a.py", b"import os")


@pytest.mark.parametrize("fingerprint", ["code-67bf0bb5523d", "code-973622995ab3"])
def test_version_list_accepts_fingerprint_of_either_python(fingerprint):
    versions = ["old", fingerprint]
    assert create_snapshot({"a.py": b"import os"}, versions).version == "old"
    assert create_snapshot({"a.py": b"import re"}, versions).version != "old"
