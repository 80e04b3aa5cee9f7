"""Finds the user's files that a script or module depends on, without running any."""

import ast
import importlib.util
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from snakesweep.exceptions import ConfigError
from snakesweep.versioning.fingerprint import SHELL_SUFFIXES, is_python, parse_python

SCRIPT_SUFFIXES = SHELL_SUFFIXES | {".py", ".r", ".jl", ".js", ".lua", ".m", ".pl", ".rb"}
CONFIG_SUFFIXES = {".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin"}
INSTALL_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]


class SourceCollector:
    """Collects the files that entry points import or run, excluding libraries."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}  # by path relative to the working directory
        self.import_roots = [Path.cwd()]  # where top-level modules are looked for

    def add_files(self, paths: Iterable[Path]) -> None:
        """Add `paths` and, transitively, their dependencies to `contents`."""
        queue = list(paths)
        root_count = len(self.import_roots)
        while queue:
            name = os.path.relpath(queue.pop())
            if name not in self.contents:
                try:
                    self.contents[name] = Path(name).read_bytes()
                except OSError as error:
                    raise ConfigError(f"cannot read {name}: {error.strerror}") from None
                queue += self._find_dependencies(name)
            if not queue and len(self.import_roots) > root_count:
                # A file extended sys.path, so unresolved imports may resolve now.
                root_count = len(self.import_roots)
                for added_name in list(self.contents):
                    queue += self._find_dependencies(added_name)

    def find_module_files(self, name: str, roots: Iterable[Path] | None = None) -> list[Path]:
        """Return the files that importing `name` runs: each `__init__.py`, then the module."""
        module_files: list[Path] = []
        for root in self._get_search_roots(name) if roots is None else roots:
            files = []
            for part in name.split("."):
                root = root / part
                candidates = (root / "__init__.py", root.with_name(f"{part}.py"))
                files += [file for file in candidates if file.is_file()][:1]
            module_files += files
        return module_files

    def _get_search_roots(self, name: str) -> list[Path]:
        """Return the import roots, plus an editable install or PYTHONPATH entry in the project."""
        installed_root = find_installed_root(name.partition(".")[0])
        if (
            installed_root
            and installed_root not in self.import_roots
            and is_project_path(installed_root, self.import_roots)
        ):
            return [*self.import_roots, installed_root]
        return self.import_roots

    def _find_dependencies(self, name: str) -> Iterator[Path]:
        content, path = self.contents[name], Path(os.path.abspath(name))
        if is_python(name, content):
            for node in ast.walk(parse_python(name, content)):
                yield from self._find_imported_files(node, path)
        elif path.suffix in SHELL_SUFFIXES or content.startswith(b"#!"):
            yield from self.find_scripts_in_shell_code(
                content.decode(errors="replace"), path.parent
            )

    def find_scripts_in_shell_code(self, shell_code: str, script_directory: Path) -> Iterator[Path]:
        """Yield the scripts and configuration files that a shell script may refer to.

        Paths are resolved against the working directory, `script_directory` and each `cd` target.
        """
        code = re.sub(r"(?m)^\s*#.*", "", shell_code)
        cd_targets = [Path(directory) for directory in re.findall(r"\bcd +[\"']?([\w./+-]+)", code)]
        arguments = re.findall(r"PYTHONPATH=\S+|[\w./+-]+", re.sub(r"\$\w+", "${}", code))
        # What follows a variable, as in "$HERE/train.py", looks like an absolute path.
        arguments += [argument.lstrip("/") for argument in arguments if argument.startswith("/")]
        base_directories = [Path(), script_directory, *cd_targets]
        base_directories += [script_directory / directory for directory in cd_targets]
        for directory in base_directories:
            yield from self.find_scripts_in_arguments(arguments, directory)

    def find_scripts_in_arguments(
        self, arguments: list[str], directory: Path = Path()
    ) -> Iterator[Path]:
        """Yield the scripts and configuration files that a command line names."""
        for previous, argument in zip(["", *arguments], arguments, strict=False):
            if argument.startswith("PYTHONPATH="):
                for entry in re.findall(r"[\w./+-]+", re.sub(r"^\w+=|\$\{?\w*\}?/?", "", argument)):
                    self._add_root(directory / entry)
            elif previous == "-m" and all(part.isidentifier() for part in argument.split(".")):
                self._add_root(directory)
                yield from self.find_module_files(f"{argument}.__main__")
            elif is_script(str(directory / argument)):
                self._add_root((directory / argument).parent)
                yield directory / argument
            else:
                path = directory / argument.rpartition("=")[2]
                if is_config_file(path, option=f"{previous} {argument}"):
                    yield path

    def _add_root(self, directory: Path) -> None:
        directory = Path(os.path.abspath(directory))
        if (
            directory not in self.import_roots
            and is_project_path(directory, [directory])
            and os.path.isdir(directory)
        ):
            self.import_roots.append(directory)

    def _find_imported_files(self, node: ast.AST, file: Path) -> Iterator[Path]:
        match node:
            case ast.Import(names=aliases):
                for alias in aliases:
                    yield from self.find_module_files(alias.name)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                roots = list(file.parents)[level - 1 : level] if level else None
                for alias in aliases:  # each may be a submodule
                    name = f"{module or ''}.{alias.name}".lstrip(".")
                    yield from self.find_module_files(name, roots)
                for root in roots or []:
                    if (root / "__init__.py").is_file():
                        yield root / "__init__.py"
            case ast.Call(func=function, args=[argument, *_]):
                callee = ast.unparse(function) if isinstance(function, ast.Attribute) else ""
                if callee in ("sys.path.insert", "sys.path.append", "sys.path.extend"):
                    self._add_sys_path_roots(node, file)
                elif "import_module" in (getattr(function, "id", ""), callee.rpartition(".")[2]):
                    yield from self._find_dynamic_imports(argument, file)

    def _find_dynamic_imports(self, name: ast.expr, file: Path) -> Iterator[Path]:
        """Yield the files of module a.b for `import_module("a.b")`, and all of a for `f"a.{x}"`."""
        match name:
            case ast.Constant(value=str(module)) if re.fullmatch(r"\w[\w.]*\w", module):
                yield from self.find_module_files(module)
            case (
                ast.JoinedStr(values=[ast.Constant(value=str(prefix)), *_])
                | ast.BinOp(left=ast.Constant(value=str(prefix)))
            ) if re.fullmatch(r"[\w.]*\.\w*", prefix):
                *packages, name_prefix = prefix.lstrip(".").split(".")
                for root in [file.parent] if prefix.startswith(".") else self.import_roots:
                    directory = root.joinpath(*packages)
                    yield from directory.glob(f"{name_prefix}*.py")
                    yield from directory.glob(f"{name_prefix}*/__init__.py")
                    yield from directory.glob("__init__.py")

    def _add_sys_path_roots(self, call: ast.Call, file: Path) -> None:
        """Add each directory that a change to `sys.path` may mean. An extra one is harmless."""
        constants = [node.value for node in ast.walk(call) if isinstance(node, ast.Constant)]
        parts = [text for text in constants if isinstance(text, str) and "\0" not in text]
        bases = [directory for directory in file.parents if directory.is_relative_to(Path.cwd())]
        for base in bases or file.parents[:2]:
            for relative in ["", *parts, os.path.join("", *parts)]:
                self._add_root(base / relative)


def find_package_root(file: Path) -> Path:
    """Return the parent of the outermost package that contains `file`, or else of `file`."""
    directories = Path(os.path.abspath(file)).parents
    return next(directory for directory in directories if not (directory / "__init__.py").exists())


def is_script(argument: str) -> bool:
    """Return whether `argument` is a file with a script suffix, or a project file with `#!`."""
    if not os.path.isfile(argument):
        return False
    if Path(argument).suffix.lower() in SCRIPT_SUFFIXES:
        return True
    is_in_environment = any(
        (Path(argument).parent.parent / marker).exists() for marker in ("pyvenv.cfg", "conda-meta")
    )
    if is_in_environment or not is_project_path(Path(os.path.abspath(argument)), [Path.cwd()]):
        return False
    with open(argument, "rb") as file:
        return file.read(2) == b"#!"


def is_config_file(path: Path, option: str) -> bool:
    """Return whether `path` is a configuration file, and `option` does not name an output."""
    is_output = re.search(r"-[\w-]*(out|save|dump|write|log)[\w-]*[ =]", option)
    return path.suffix in CONFIG_SUFFIXES and not is_output and os.path.isfile(path)


def is_project_path(path: Path, roots: Iterable[Path]) -> bool:
    """Return whether `path` is under one of `roots`, and not part of a library or snakesweep."""
    return (
        any(path.is_relative_to(root) for root in roots)
        and INSTALL_DIRECTORY_NAMES.isdisjoint(path.parts)
        and not path.is_relative_to(Path(os.__file__).parent)
        and not path.is_relative_to(PACKAGE_DIRECTORY)
    )


def find_installed_root(top_level: str) -> Path | None:
    """Return the directory from which this Python would import a top-level module."""
    try:
        spec = importlib.util.find_spec(top_level)
    except (ImportError, ValueError):
        return None
    if not spec or top_level == PACKAGE_DIRECTORY.name:
        return None
    location = next(iter(spec.submodule_search_locations or []), spec.has_location and spec.origin)
    return Path(os.path.abspath(location)).parent if location else None
