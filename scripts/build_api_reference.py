"""Writes docs/api.md from the docstrings of the names in `mucil_jax.__all__`.

python scripts/build_api_reference.py

Signatures are read from the source, not from live objects, so the page is the same under every Python version.
"""

import re
from pathlib import Path

import griffe

import mucil_jax

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"

_INTRODUCTION = """\
# API reference

Import these names from `mucil_jax`. They keep working in later releases, and everything else is private.
[Learner in a program](python.md) and [Extending](extending.md) show them in use.

`python scripts/build_api_reference.py` writes this page from the docstrings, so make any change there."""

_LINE_WIDTH = 120
_LIST_TITLES = {"parameters": "Arguments", "attributes": "Attributes", "raises": "Raises"}


def signature(name: str, function: griffe.Function) -> str:
    """Returns a code block with a function's signature, on one line if that fits."""
    parts = []
    is_keyword_only = False
    for parameter in function.parameters:
        if parameter.name in ("self", "cls") and not parameter.annotation:
            continue
        if parameter.kind is griffe.ParameterKind.keyword_only and not is_keyword_only:
            parts.append("*")
            is_keyword_only = True
        text = parameter.name
        if parameter.kind is griffe.ParameterKind.var_positional:
            text = f"*{text}"
            is_keyword_only = True
        elif parameter.kind is griffe.ParameterKind.var_keyword:
            text = f"**{text}"
        if parameter.annotation:
            text += f": {parameter.annotation}"
        if parameter.default and not text.startswith("*"):
            text += f" = {parameter.default}"
        parts.append(text)
    returns = f" -> {function.returns}" if function.returns and function.name != "__init__" else ""
    code = f"{name}({', '.join(parts)}){returns}"
    if len(code) > _LINE_WIDTH:
        code = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){returns}"])
    return f"```python\n{code}\n```"


def paragraphs(documented: griffe.Object | griffe.Alias) -> list[str]:
    """Returns the sections of a Google-style docstring as Markdown."""
    if not documented.docstring:
        return []
    # Under "Returns:", griffe would take any words before a colon for a type, and drop them from the description.
    text = re.sub(r"^(Returns|Yields):$", "Result:", documented.docstring.value, flags=re.MULTILINE)
    blocks = []
    for section in griffe.Docstring(text).parse("google", warnings=False):
        kind = section.kind.value
        if kind == "text":
            blocks.append(section.value)
        elif kind in _LIST_TITLES:
            items = []
            for item in section.value:
                name = item.annotation if kind == "raises" else item.name
                items.append(f"- `{name}`: {' '.join(item.description.split())}")
            blocks += [f"{_LIST_TITLES[kind]}:", "\n".join(items)]
        elif kind == "admonition":  # Griffe's name for any other section, such as "Example:".
            blocks += [f"{section.title}:", fence_doctests(section.value.contents)]
        else:
            raise ValueError(f"{documented.path} has a docstring section that this script cannot show: {kind}.")
    return blocks


def fence_doctests(text: str) -> str:
    """Puts each paragraph that starts with `>>>` in a code block."""
    return re.sub(r"^>>>.*(?:\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE)


def class_entry(name: str, described: griffe.Class) -> list[str]:
    """Returns a class's constructor, its docstring, and its public members that have docstrings of their own."""
    blocks = []
    constructor = described.members.get("__init__")
    if isinstance(constructor, griffe.Function):
        blocks.append(signature(name, constructor))
    blocks += paragraphs(described)
    if constructor:
        blocks += paragraphs(constructor)
    for member in described.members.values():
        if member.name.startswith("_") or not member.docstring:
            continue
        blocks.append(f"### {name}.{member.name}")
        if isinstance(member, griffe.Function):
            blocks.append(signature(member.name, member))
        elif isinstance(member, griffe.Attribute) and member.annotation:
            blocks.append(f"```python\n{member.name}: {member.annotation}\n```")
        blocks += paragraphs(member)
    return blocks


def build() -> str:
    """Returns the whole page."""
    package = griffe.load("mucil_jax", search_paths=[ROOT])
    names = sorted(mucil_jax.__all__, key=str.lower)
    blocks = [_INTRODUCTION, ",\n".join(f"[`{name}`](#{name.lower()})" for name in names)]
    for name in names:
        module = getattr(mucil_jax, name).__module__.removeprefix("mucil_jax.")
        described = package[f"{module}.{name}"]
        blocks.append(f"## {name}")
        if isinstance(described, griffe.Class):
            blocks += class_entry(name, described)
        else:
            blocks += [signature(name, described), *paragraphs(described)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build(), encoding="utf-8")
