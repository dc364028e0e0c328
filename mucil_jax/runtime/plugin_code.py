"""Naming the version of a plug-in's code, so that a run can tell when it has been edited."""

import ast
import hashlib
import inspect
import linecache
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

UNKNOWN = "unknown"  # A version that starts with this cannot be compared with another.

_PACKAGE = Path(__file__).parents[1]
_SETTINGS_FUNCTIONS = ("get_config", "get_sweep")


def version_of(entry: Any) -> str:
    """Returns the `code_version` of a class or function that is being registered, or else a digest of its files.

    Those are the file that defines it, the one that registers it, and the user's own modules that these import. A
    notebook's cell counts as a file. Comments, docstrings, layout, `get_config()` and `get_sweep()` do not count.
    """
    if "code_version" in getattr(entry, "__dict__", {}):
        return str(entry.code_version)
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    caller = next(it for it in frames if not Path(it.f_code.co_filename).is_relative_to(_PACKAGE))
    try:
        outlines = _outlines({caller.f_code.co_filename, *_files_defining(entry)}, caller.f_globals)
    except (SyntaxError, ValueError):
        return UNKNOWN
    return hashlib.sha256("\n".join(sorted(outlines)).encode()).hexdigest()[:8]


def _outlines(files: set[str], names: Mapping[str, Any]) -> set[str]:
    """Outlines these files, those that they import, and the cells that define any of `names` that they use."""
    outlines: dict[str, str] = {}
    while files := {file for file in files - outlines.keys() if not Path(file).is_relative_to(_PACKAGE)}:
        file = files.pop()
        tree = _parsed(file)
        outlines[file] = ascii(_outline(tree))
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                files.update(_files_imported(Path(file), node))
            elif isinstance(node, ast.Name) and isinstance(value := names.get(node.id), type | types.FunctionType):
                files.update(_files_defining(value) if value.__module__ == names.get("__name__") else ())
    return set(outlines.values())


def _files_defining(value: Any) -> set[str]:
    """Finds the source of a function, a partial, a class, or an object's class."""
    value = inspect.unwrap(getattr(value, "func", value))
    if inspect.isfunction(value) or inspect.ismethod(value):
        return {value.__code__.co_filename}
    kind = value if inspect.isclass(value) else type(value)
    if module_file := getattr(sys.modules.get(kind.__module__), "__file__", None):
        return {module_file}
    files = {inspect.unwrap(it).__code__.co_filename for it in vars(kind).values() if inspect.isfunction(it)}
    return {file for file in files if linecache.getlines(file)}  # A dataclass's own methods have no source.


def _parsed(file: str) -> ast.Module:
    """Parses a file or a notebook's cell, without the functions that only give settings."""
    linecache.checkcache(file)
    lines = linecache.getlines(file)
    if not lines and not Path(file).is_file():
        raise ValueError(f"{file} has no source")
    tree = ast.parse("".join(lines))
    tree.body = [
        node
        for node in tree.body
        if getattr(node, "name", "") not in _SETTINGS_FUNCTIONS or "register_" in ast.unparse(node)
    ]
    return tree


def _files_imported(file: Path, node: ast.Import | ast.ImportFrom) -> Iterator[str]:
    """Yields the files that an import statement runs, if they lie beside `file` or in its package."""
    top = file.absolute()
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    level = getattr(node, "level", 0)
    folder = file.absolute().joinpath(*[".."] * level).resolve() if level else top.parent
    for alias in node.names:
        parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
        if folder.name in ("site-packages", "dist-packages") and parts[0] != top.stem:
            continue  # It is another installed package.
        paths = [folder.joinpath(*parts[:count]) for count in range(len(parts) + 1)]
        modules = [*(path / "__init__.py" for path in paths), *(Path(f"{path}.py") for path in paths[1:])]
        yield from (str(module) for module in modules if module.is_file())


def _outline(node: Any) -> Any:
    """Turns a syntax tree into plain values, without docstrings and the empty fields that releases of Python add."""
    if isinstance(node, list):
        return [_outline(it) for it in node if not (isinstance(it, ast.Expr) and isinstance(it.value, ast.Constant))]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _outline(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
    return type(node).__name__, fields
