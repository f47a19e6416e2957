"""Every public name has a docstring, and is in the reference."""

import ast
import functools
import inspect
import re
import sys
from pathlib import Path

import signatures
from support import ROOT

import covey
import covey.mpi

PACKAGE = Path(covey.__file__).parent
EXPORTED = {name: getattr(module, name) for module in (covey, covey.mpi) for name in module.__all__}
OURS = {name: thing for name, thing in EXPORTED.items() if signatures.is_ours(thing)}


def public_classes():
    yield from filter(inspect.isclass, OURS.values())
    yield from (cls for _, cls in signatures.returned_classes())
    with covey.ThreadPoolExecutor(1) as executor, covey.ThreadPool(1) as pool:
        yield type(executor.submit(int))
        yield type(pool.apply_async(int))


@functools.cache
def classes_in(pattern):
    """Each class in the package's files that match and have been imported, with its syntax."""
    found = {}
    for file in PACKAGE.rglob(pattern):
        module = sys.modules.get(".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts))
        for node in ast.parse(file.read_text()).body if module else ():
            if isinstance(node, ast.ClassDef):
                found[getattr(module, node.name, None)] = node
    return found


def definitions(pattern, classes):
    """The syntax of those classes and their bases."""
    bases = {base for cls in classes for base in cls.__mro__}
    return [node for cls, node in classes_in(pattern).items() if cls in bases]


def test_every_class_and_function_has_its_own():
    assert not [name for name, thing in OURS.items() if not thing.__doc__]


def test_every_method_and_property_has_one():
    members = {
        f"{cls.__name__}.{name}": getattr(cls, name)
        for cls in public_classes()
        for base in filter(signatures.is_ours, cls.__mro__)
        for name, value in vars(base).items()
        if not name.startswith("_") and hasattr(value, "__get__")
    }
    assert {"Future.result", "Pool.imap", "MPIPoolExecutor.num_workers"} <= members.keys()
    assert not [name for name, member in members.items() if not inspect.getdoc(member)]


def attributes(definition):
    """Those that it declares, or sets on `self`."""
    for node in definition.body:
        if isinstance(node, ast.AnnAssign):
            yield node.target.id
    for node in ast.walk(definition):
        is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_set and ast.unparse(node.value) == "self":
            yield node.attr


def described_attributes(definition):
    for node, after in zip(definition.body, definition.body[1:], strict=False):
        if isinstance(node, ast.AnnAssign) and isinstance(after, ast.Expr):
            yield node.target.id


def test_every_attribute_has_one():
    checked = set()
    for name, cls in OURS.items():
        bases = definitions("*.py", [cls]) if inspect.isclass(cls) else []
        public = {each for base in bases for each in attributes(base) if not each.startswith("_")}
        assert public <= {each for base in bases for each in described_attributes(base)}, name
        checked |= public
    assert {"exitcode", "limit", "path", "restarts"} <= checked


def test_the_stub_repeats_those_of_the_extension():
    """Editors and the reference read the stub, and help() reads the extension."""
    methods = {
        (definition.name, node.name): ast.get_docstring(node)
        for definition in definitions("_covey.pyi", public_classes())
        for node in definition.body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
    }
    assert ("FutureTask", "result") in methods
    for (cls, name), text in methods.items():
        assert text == getattr(getattr(covey._covey, cls), name).__doc__, f"{cls}.{name}"


def test_the_reference_has_every_name():
    page = (ROOT / "docs/python/reference.md").read_text()
    generated = {*re.findall(r"\.\. auto\w+:: (\w+)", page)}
    assert OURS.keys() <= generated
    assert EXPORTED.keys() <= generated | {*re.findall(r"`(\w+)`", page)}
