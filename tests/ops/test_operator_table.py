"""docs/operators.md follows the registry. Run this file as a script to rewrite it."""

from pathlib import Path

from minirt.ops import REGISTRY
from minirt.schema import BUILTIN_CODES

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
HEAD = """# Operators

minirt has {builtins} builtin operators and {customs} custom ones. A model that needs any other, or a type
or option that one of these lacks, is refused at allocation. You can [add your own](adding-an-operator.md).

This page is written by `python tests/ops/test_operator_table.py`.
"""


def module_of(op):
    function = getattr(op.prepare, "func", op.prepare)
    return getattr(function, "__module__", "")


def table(title, ops):
    families = {}
    for op in sorted(ops, key=lambda op: (module_of(op), op.name)):
        families.setdefault(module_of(op).removeprefix("minirt.ops.").replace(".", "/"), []).append(
            f"`{op.name}`"
        )
    rows = [f"| [{name}](../ops/{name}.py) | {', '.join(names)} |\n" for name, names in families.items()]
    return f"\n## {title}\n\n| Prepared in | Operators |\n|---|---|\n{''.join(rows)}"


def page():
    ours = [op for op in REGISTRY.values() if module_of(op).startswith("minirt.ops.")]
    builtins = [op for op in ours if op.name in BUILTIN_CODES]
    customs = [op for op in ours if op.name not in BUILTIN_CODES]
    lacking = ", ".join(f"`{name}`" for name in sorted(BUILTIN_CODES.keys() - REGISTRY.keys() - {"CUSTOM"}))
    head = HEAD.format(builtins=len(builtins), customs=len(customs))
    return f"{head}{table('Builtin', builtins)}{table('Custom', customs)}\n## Not implemented\n\n{lacking}\n"


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == page(), "it is stale: run python tests/ops/test_operator_table.py"


if __name__ == "__main__":
    PAGE.write_text(page())
