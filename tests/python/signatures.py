"""The record of covey's public names and signatures.

    python tests/python/signatures.py [--force]

records the installed package in signatures.txt. It refuses a change that could break a caller,
unless forced.
"""

import dataclasses
import inspect
import sys
from inspect import Parameter, Signature
from pathlib import Path

import covey
import covey.mpi

RECORD = Path(__file__).with_suffix(".txt")
PROTOCOLS = {"__enter__", "__exit__", "__iter__", "__next__", "__len__", "__contains__"}
PROTOCOLS |= {"__getitem__", "__setitem__", "__delitem__"}
MADE_BY_POOLS = {"AsyncResult", "ExecutorView", "PoolView"}  # their constructors are private


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "covey"


def plain(function):
    """Its signature without annotations, and with `...` for a default that is no literal."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if default is not Parameter.empty and not isinstance(default, int | float | str | tuple):
            default = None if default is None else ...
        parameters.append(parameter.replace(annotation=Parameter.empty, default=default))
    return str(Signature(parameters)).replace("Ellipsis", "...")


def members(name, cls):
    """What it inherits from the standard library differs by version, and is left out."""
    ours = [base for base in cls.__mro__ if is_ours(base)]
    is_data = dataclasses.is_dataclass(cls)
    has_init = any(inspect.isfunction(vars(base).get("__init__")) for base in ours)
    yield name, plain(cls) if has_init and not is_data and name not in MADE_BY_POOLS else ""
    for field in dataclasses.fields(cls) if is_data else ():
        yield f"{name}.{field.name}", ""
    for member in {member for base in ours for member in vars(base)}:
        if not member.startswith("_") or member in PROTOCOLS:
            value = getattr(cls, member)
            if callable(value) and member not in PROTOCOLS:
                yield f"{name}.{member}", plain(value)
            else:
                yield f"{name}.{member}", ""


def returned_classes():
    """Classes that callers are handed, and never name."""
    with covey.ThreadPool(1) as pool:
        yield "Pool.map_async()", type(pool.map_async(int, "1"))
        yield "Pool.imap()", type(pool.imap(int, "1"))
        yield "Pool.imap_unordered()", type(pool.imap_unordered(int, "1"))


def current():
    found = {}
    for name in covey.__all__:
        thing = getattr(covey, name)
        if not is_ours(thing):
            found[name] = ""
        elif inspect.isclass(thing):
            found.update(members(name, thing))
        else:
            found[name] = plain(thing)
    for name in covey.mpi.__all__:
        if getattr(covey.mpi, name) is getattr(covey, name, None):
            found[f"mpi.{name}"] = ""
        else:
            found.update(members(f"mpi.{name}", getattr(covey.mpi, name)))
    for name, cls in returned_classes():
        found.update(members(name, cls))
        del found[name]
    return dict(sorted(found.items()))


def recorded():
    return dict(line.partition(" ")[::2] for line in RECORD.read_text().splitlines())


def accepts_all(old, new):
    """Whether every call that fits the old signature fits the new one, with the same defaults."""
    if not old or not new:
        return not old
    before, after = (inspect.signature(eval(f"lambda {s[1:-1]}: 0")).parameters for s in (old, new))
    for position, (name, was) in enumerate(before.items()):
        now = after.get(name)
        if now is None or now.kind not in (was.kind, Parameter.POSITIONAL_OR_KEYWORD):
            return False
        if was.default is not Parameter.empty and now.default != was.default:
            return False
        if was.kind < Parameter.KEYWORD_ONLY and list(after).index(name) != position:
            return False
    optional = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    added = [parameter for name, parameter in after.items() if name not in before]
    return all(p.default is not Parameter.empty or p.kind in optional for p in added)


def breaks(old, new):
    return [
        f"{name}{was} is {'now ' + (new[name] or 'not callable') if name in new else 'gone'}"
        for name, was in old.items()
        if name not in new or not accepts_all(was, new[name])
    ]


if __name__ == "__main__":
    now = current()
    if sys.argv[1:] != ["--force"] and (broken := breaks(recorded(), now)):
        sys.exit("\n".join(broken))
    RECORD.write_text("".join(f"{name} {text}".strip() + "\n" for name, text in now.items()))
