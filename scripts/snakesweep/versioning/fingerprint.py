"""Digests of source files that are independent of comments and formatting."""

import ast
import hashlib
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path

from snakesweep.exceptions import ConfigError
from snakesweep.model.experiment import CodeSnapshot
from snakesweep.values import hash_text, to_canonical_json

FINGERPRINT_PATTERN = re.compile(r"code-[0-9a-f]{12}")
SHELL_SUFFIXES = {".sh", ".bash", ".zsh"}
HASH_COMMENT_SUFFIXES = SHELL_SUFFIXES | {".r", ".pl", ".rb"}
DOCSTRING_USE_MARKERS = (b".__doc__", b"docopt", b"dspy")  # as data, default values or prompts
FORMATTING_FIELDS = {"kind", "type_comment", "type_ignores"}


def create_snapshot(contents: dict[str, bytes], versions: list[str]) -> CodeSnapshot:
    """Return the snapshot of the files in `contents`, under the grid's `version` list."""
    digests = {path: hash_file(path, content) for path, content in sorted(contents.items())}
    sources = {
        path: decode_source(data) for path, data in contents.items() if is_python(path, data)
    }
    fingerprint = combine_digests(digests)
    version = select_code_version(fingerprint, versions)
    if len(versions) > 1 and fingerprint not in versions:
        # The list may name this code by the fingerprint that format 1 had under Python 3.15.
        python315_digests = {path: hash_python(path, text, True) for path, text in sources.items()}
        if combine_digests(digests | python315_digests) in versions:
            version = versions[0]
    return CodeSnapshot(version, fingerprint, digests, sources)


def recompute_snapshot(code: CodeSnapshot) -> CodeSnapshot:
    """Return a stored snapshot with its digests and fingerprint computed from its source again.

    Results of format 1 that were stored under Python 3.15 have other digests for the same source.
    """
    digests = code.digests | {path: hash_python(path, text) for path, text in code.sources.items()}
    return replace(code, fingerprint=combine_digests(digests), digests=digests)


def combine_digests(digests: Mapping[str, str]) -> str:
    """Return the fingerprint of a set of files, given the digest of each path."""
    # A file outside the project is identified by its name alone, so that the project can be moved.
    named_digests = sorted(
        (Path(path).name if path.startswith("..") else path, value)
        for path, value in digests.items()
    )
    return "code-" + hash_text(to_canonical_json(named_digests), length=12)


def select_code_version(fingerprint: str, versions: list[str]) -> str:
    """Return the code version that trial ids include.

    A single entry of `versions` pins the version. Several entries are equivalent to the first, and
    any other fingerprint is a new version.
    """
    return versions[0] if len(versions) == 1 or fingerprint in versions else fingerprint


def is_python(path: str, content: bytes) -> bool:
    first_line = content[:200].partition(b"\n")[0]
    return path.endswith(".py") or (first_line.startswith(b"#!") and b"python" in first_line)


@lru_cache(maxsize=1024)
def parse_python(path: str, content: bytes | str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content, path)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        cause = getattr(error, "msg", error)
        raise ConfigError(f"invalid Python: {cause}", path, line) from None


@lru_cache(maxsize=1024)
def hash_file(path: str, content: bytes) -> str:
    if is_python(path, content):
        return hash_python(path, content)
    # A here-document may hold lines that only look like comments.
    if Path(path).suffix.lower() in HASH_COMMENT_SUFFIXES and b"<<" not in content:
        lines = (line.strip() for line in content.splitlines())
        content = b"\n".join(line for line in lines if line and not _is_comment(line))
    return hashlib.sha256(content).hexdigest()[:15]


@lru_cache(maxsize=1024)
def hash_python(path: str, source: bytes | str, keep_is_lazy: bool = False) -> str:
    """Return the digest of a Python file's syntax tree."""
    content = source.encode() if isinstance(source, str) else source
    keep_docstrings = any(marker in content for marker in DOCSTRING_USE_MARKERS)
    return hash_text(
        " ".join(_serialize_tree(parse_python(path, source), keep_docstrings, keep_is_lazy))
    )


def _serialize_tree(tree: ast.AST, keep_docstrings: bool, keep_is_lazy: bool) -> Iterator[str]:
    """Serialize a syntax tree. Unlike `ast.dump`, this is the same on every Python version."""
    stack: list[object] = [tree]
    while stack:  # not recursion, which a long chain of `elif` or `+` would exhaust
        node = stack.pop()
        if isinstance(node, ast.Constant):
            yield f"={node.value!a}"
        elif isinstance(node, ast.AST):
            # Newer versions add fields, which are empty for code that older ones accept.
            children = {
                name: child
                for name, child in ast.iter_fields(node)
                if name not in FORMATTING_FIELDS and child is not None and child != []
                if name != "is_lazy" or child or keep_is_lazy  # 0 on each import since 3.15
            }
            if isinstance(node, ast.JoinedStr):  # 3.12 pads these with empty strings
                children["values"] = [v for v in node.values if getattr(v, "value", 0) != ""]
            yield f"{type(node).__name__}({','.join(sorted(children))})"
            stack += [children[name] for name in sorted(children)]
        elif isinstance(node, list):
            kept = [item for item in node if keep_docstrings or not _is_docstring(item)]
            yield f"[{len(kept)}]"
            stack += kept
        else:
            yield ascii(node)


def _is_comment(line: bytes) -> bool:
    return line.startswith(b"#") and not line.startswith(b"#!")


def _is_docstring(node: object) -> bool:
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )
