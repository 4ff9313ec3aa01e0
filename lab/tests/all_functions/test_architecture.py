"""The rules of the code's layout that the compiler doesn't enforce."""

import ast
import graphlib
import re
import tomllib
from importlib.util import resolve_name

import pytest

from steward_lab import tools

MANIFESTS = [*tools.ROOT.glob("*/*/Cargo.toml"), tools.ROOT / "cli/Cargo.toml"]
CRATES = sorted(path.parent for path in MANIFESTS if (path.parent / "src").is_dir())


def reached_from(crate):
    # The lock file has every feature, platform and dev-dependency, so this is more than any one build links.
    needs = {}
    for package in tomllib.loads((tools.ROOT / "Cargo.lock").read_text())["package"]:
        needs.setdefault(package["name"], set()).update(each.split()[0] for each in package.get("dependencies", []))
    reached, new = set(), {crate}
    while new:
        reached |= new
        new = {needed for name in new for needed in needs[name]} - reached
    return reached


def test_the_command_cannot_reach_the_ec2_sdk():
    reached = reached_from("eks-steward")

    assert {"steward-core", "aws-sdk-lambda"} <= reached and "aws-sdk-ec2" not in reached


@pytest.mark.parametrize("crate", ["steward-core", "steward-placement"])
def test_a_pure_crate_can_reach_no_runtime_sdk_or_client(crate):
    reached = reached_from(crate)

    assert "serde" in reached
    assert [name for name in reached if re.match(r"(tokio|aws|kube|hyper|lambda)([-_]|$)", name)] == []


def product_code(text):
    """Without comments, strings, and the test module that ends a file."""
    text = re.sub(r'''//.*|r#"(?s:.*?)"#|'\\?"'|"(?:\\(?s:.)|[^"\\])*"''', "", text)
    return re.split(r"#\[cfg\(test\)\]\s*(?:pub )?mod \w+ \{", text)[0]


def paths_in(code):
    """Every path, with `a::{b, c::d}` spelt out as `a::b` and `a::c::d`."""

    def spell_out(group):
        return ", ".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())

    count = 1
    while count:
        code, count = re.subn(r"((?:\w+::)+)\{([^{}]*)\}", spell_out, code)
    return [tuple(path.split("::")) for path in re.findall(r"(?:\w+::)+(?:\w+|\*)", code)]


def circle_in(imports):
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def find_circle(files):
    """Takes a crate's sources by path. A name that is re-exported counts for the file that defines it."""
    modules = {}
    for path, text in files.items():
        module = tuple(re.sub(r"(^lib|/mod)?\.rs$", "", path).split("/"))
        is_root = path == "lib.rs" or (path == "main.rs" and "lib.rs" not in files)
        modules[() if is_root else module] = product_code(text)

    def defining(module, path):
        if not path:
            return module
        first, rest = path[0], path[1:]
        steps = {"crate": (), "super": module[:-1], "self": module}
        if (step := steps.get(first, (*module, first))) in modules:
            return defining(step, rest)
        for export in paths_in(" ".join(re.findall(r"pub(?:\(\w+\))? use [^;]*;", modules[module]))):
            if export[-1] == first and is_own(module, export):
                return defining(module, export)
            if export[-1] == "*" and first != "*" and is_own(module, export):
                source = defining(module, export[:-1])
                if re.search(rf"pub \w+ {first}\b", modules[source]):
                    return source
        return module

    def is_own(module, path):
        return path[0] in ("crate", "super", "self") or (*module, path[0]) in modules

    imports = {
        module: {defining(module, path) for path in paths_in(code) if is_own(module, path)} - {module}
        for module, code in modules.items()
    }
    circle = circle_in(imports)
    return circle and ["::".join(("crate", *module)) for module in circle]


@pytest.mark.parametrize("crate", CRATES, ids=lambda crate: crate.name)
def test_no_files_import_each_other_in_a_circle(crate):
    source = crate / "src"
    files = {path.relative_to(source).as_posix(): path.read_text() for path in source.rglob("*.rs")}

    assert find_circle(files) is None


@pytest.mark.parametrize(
    ("a", "b", "is_circle"),
    [
        ("use crate::b::B;", "use crate::a::A;", True),
        ("use crate::{b::{B, C}, Own};", "fn f() { super::a::g() }", True),
        ("use crate::b::B;", "use crate::A;", True),
        ("use crate::Own;", "", True),
        ("", "use crate::{A, Own};", False),
        ("use crate::b::B;", "// crate::a::A\n#[cfg(test)]\nmod tests { use crate::a::A; }", False),
    ],
)
def test_a_circle_is_found_however_it_is_written(a, b, is_circle):
    files = {"lib.rs": "mod a; mod b; pub use a::A; pub struct Own;", "a.rs": a, "b.rs": b}

    assert bool(find_circle(files)) == is_circle


def lab_sources():
    lab = tools.ROOT / "lab"
    return {path.relative_to(lab).as_posix(): path.read_text() for path in lab.glob("steward_lab/**/*.py")}


def python_imports(files):
    """Takes a package's sources by path. Imports count wherever they are, also in functions or under TYPE_CHECKING."""
    modules = {re.sub(r"(/__init__)?\.py$", "", path).replace("/", "."): path for path in files}

    def imported_by(path):
        package = path.rpartition("/")[0].replace("/", ".")
        for node in ast.walk(ast.parse(files[path])):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{source}.{alias.name}" for alias in node.names]
                yield from (name if name in modules else source for name in names)

    return {module: set(imported_by(path)) & modules.keys() for module, path in modules.items()}


def by_subpackage(imports):
    """The same imports, with all the modules of a subpackage counted as one."""

    def subpackage(module):
        return ".".join(module.split(".")[:2])

    merged = {}
    for module, imported in imports.items():
        merged.setdefault(subpackage(module), set()).update(map(subpackage, imported))
    return {name: imported - {name} for name, imported in merged.items()}


def find_python_circle(files):
    imports = python_imports(files)
    return circle_in(imports) or circle_in(by_subpackage(imports))


def test_the_labs_modules_and_packages_import_each_other_in_no_circle():
    assert find_python_circle(lab_sources()) is None


def test_the_release_tooling_imports_none_of_the_simulation():
    assert by_subpackage(python_imports(lab_sources()))["steward_lab.release"] == {"steward_lab.tools"}


@pytest.mark.parametrize(
    ("a", "b", "is_circle"),
    [
        ("from .sub.b import B", "from ..a import A", True),
        ("from .sub import b", "if TYPE_CHECKING:\n    from ..a import A", True),
        ("import top.sub.b", "def f():\n    from top import a", True),
        ("from .sub import c", "from .. import a", True),
        ("", "from . import Own", True),
        ("from .sub import Own", "import json\nfrom . import c\n# from .. import a", False),
    ],
)
def test_a_circle_in_python_is_found_however_it_is_written(a, b, is_circle):
    files = {"top/a.py": a, "top/sub/__init__.py": "from .b import B", "top/sub/b.py": b, "top/sub/c.py": ""}

    assert bool(find_python_circle(files)) == is_circle
