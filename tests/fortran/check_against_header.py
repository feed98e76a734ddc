#!/usr/bin/env python3
"""Fails when the Fortran module's constants, types or interfaces differ from gpuwire.h.

Both are reduced to the same facts, each a name and a line of text, and the two sets must be equal.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"

Facts = dict[str, str]

# Fortran has no unsigned integers, and passes every opaque thing as an address.
C_TYPES = {
    "int32_t": "integer(c_int32_t)",
    "gpuwire_status": "integer(c_int32_t)",
    "int64_t": "integer(c_int64_t)",
    "uint64_t": "integer(c_int64_t)",
    "size_t": "integer(c_size_t)",
    "double": "real(c_double)",
    "char": "character(kind=c_char)",
    "gpuwire_config": "type(gpuwire_config)",
}
OPAQUE = {"void", "gpuwire_comm", "gpuwire_group"}
ADDRESS = "type(c_ptr)"

# The library keeps these addresses after the call. Fortran may pass a copy for a dummy, but not for an address.
KEPT = {
    "gpuwire_group_send_counted": "const int64_t *count",
    "gpuwire_group_recv_counted": "int64_t *count",
    "gpuwire_sum_exact": "double *sum",
}

FORTRAN_ONLY = {"gpuwire_view", "gpuwire_array", "gpuwire_exchange", "gpuwire_sendrecv"}
# The module has its own numbers for the operations. It keeps C's as c_sum and so on.
OPERATIONS = {"GPUWIRE_SUM", "GPUWIRE_MIN", "GPUWIRE_MAX", "GPUWIRE_LAND", "GPUWIRE_LOR"}

# Each edit of the header must be noticed, or this check has gone blind.
DRIFTS = [
    (r"(GPUWIRE_ERR_BUSY) 12", r"\1 13"),
    (r"(#define GPUWIRE_OK 0)", r"\1\n#define GPUWIRE_NEW 1"),
    (r"#define GPUWIRE_MAX_DIMS 7", ""),
    (r"(GPUWIRE_MIN) 2", r"\1 4"),
    (r"int32_t null_peer;", "int32_t null_peer; double added;"),
    (r"int32_t on_failure;", "int64_t on_failure;"),
    (r"int32_t peer,(\s*)int32_t tag", r"int32_t tag,\1int32_t peer"),
    (r"int32_t synchronous", "int64_t synchronous"),
    (r"int32_t \*done", "int32_t done"),
    (r"gpuwire_group \*\*group", "gpuwire_group *group"),
    (r"const int32_t \*peers", "int32_t *peers"),
    (r"const int64_t \*count", "const int32_t *count"),
    (r"uint64_t \*words", "int32_t *words"),
    (r"int32_t gpuwire_rank\(", "int64_t gpuwire_rank("),
    (r"gpuwire_barrier\(", "gpuwire_fence("),
]


def fortran_type(base: str) -> str:
    return "type(c_funptr)" if base.endswith("_fn") else C_TYPES.get(base, base)


def c_parameter(declaration: str) -> str:
    *words, name = re.findall(r"\w+", declaration)
    base, stars = words[-1], declaration.count("*")
    if base in OPAQUE:
        return f"{name}: {ADDRESS} {'value' if stars == 1 else 'written'}"
    passing = "value" if stars == 0 else "read" if "const" in words else "written"
    return f"{name}: {fortran_type(base)} {passing}"


def c_signature(result: str, parameters: str) -> str:
    listed = [] if parameters.strip() == "void" else [c_parameter(text) for text in parameters.split(",")]
    return f"({', '.join(listed)}) -> {ADDRESS if '*' in result else C_TYPES.get(result.strip(), result)}"


def header_facts(header: str) -> Facts:
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)
    constants = re.findall(r"^#define (GPUWIRE_\w+) +\(?(-?\d+)\)? *$", text, re.MULTILINE)
    facts = {f"constant {name}": value for name, value in constants}
    for name, body in re.findall(r"struct (\w+) *\{(.*?)\}", text, re.DOTALL):
        fields = re.findall(r"(\w+) (\*?)(\w+);", body)
        listed = [f"{field}: {ADDRESS if star else fortran_type(base)}" for base, star, field in fields]
        facts[f"type {name}"] = ", ".join(listed)
    for result, name, parameters in re.findall(r"typedef (int32_t) \(\*(\w+)\)\(([^)]*)\);", text):
        facts[f"interface {name}"] = c_signature(result, parameters)
        # Of the MPI table's callbacks, the module has the functions themselves.
        if not name.startswith("gpuwire_mpi_"):
            facts[f"public {name}"] = "yes"
    for result, name, parameters in re.findall(r"(\w+[\s*]+)(gpuwire_\w+)\(([^)]*)\)[^;]*;", text):
        if kept := KEPT.get(name):
            parameters = parameters.replace(kept, f"void *{kept.split('*')[1]}")
        facts[f"interface {name}"] = c_signature(result, parameters)
        facts[f"public {name}"] = "yes"
    return facts


def read_fortran(path: Path) -> str:
    """The source with its includes in place, and without comments or continuations."""
    text = re.sub(r"&\s*\n\s*", "", re.sub(r"!.*", "", path.read_text(encoding="ascii")))
    return re.sub(r"include '(.*)'", lambda match: read_fortran(path.parent / match[1]), text)


def fortran_signature(dummies: str, result: str, body: str) -> str:
    types, passing = {}, {}
    for kind, attributes, names in re.findall(r"^\s*(\w+\([^)]*\))(.*?) :: (.*)$", body, re.MULTILINE):
        for name in re.sub(r"\(.*?\)", "", names).split(", "):
            types[name] = kind
            passing[name] = "value" if "value" in attributes else "read" if "intent(in)" in attributes else "written"
    listed = [f"{name}: {types[name]} {passing[name]}" for name in re.findall(r"\w+", dummies)]
    return f"({', '.join(listed)}) -> {types[result]}"


def module_facts(source: str) -> Facts:
    constants = re.findall(r"integer\(c_int32_t\), parameter, public :: (\w+) = (-?\d+)", source)
    facts = {f"constant {name}": value for name, value in constants if name not in OPERATIONS}
    for name, value in re.findall(r"\bc_(sum|min|max) = (\d+)", source):
        facts[f"constant GPUWIRE_{name.upper()}"] = value
    for name, body in re.findall(r"type, bind\(c\), public :: (\w+)(.*?)end type", source, re.DOTALL):
        if name not in OPAQUE:
            fields = re.findall(r"(\S+) :: (\w+)", body)
            facts[f"type {name}"] = ", ".join(f"{field}: {kind}" for kind, field in fields)
    pattern = r"function (\w+)\(([^)]*)\) result\((\w+)\) bind\(c(?:, name='(\w*)')?\)(.*?)end function"
    for name, dummies, result, label, body in re.findall(pattern, source, re.DOTALL):
        c_name = label or re.sub(r"^table_(\w+)", r"gpuwire_mpi_\1_fn", name)
        if c_name.startswith("gpuwire_"):
            facts[f"interface {c_name}"] = fortran_signature(dummies, result, body)
    public = {name for line in re.findall(r"^\s*public :: (.*)", source, re.MULTILINE) for name in line.split(", ")}
    facts.update({f"public {name}": "yes" for name in public - FORTRAN_ONLY})
    return facts


def differences(header: Facts, module: Facts) -> list[str]:
    return [
        f"{name}\n  gpuwire.h:   {header.get(name, 'missing')}\n  gpuwire.f90: {module.get(name, 'missing')}"
        for name in sorted(header.keys() | module.keys())
        if header.get(name) != module.get(name)
    ]


def fpm_problems(header: Facts) -> list[str]:
    version = ".".join(header[f"constant GPUWIRE_VERSION_{part}"] for part in ("MAJOR", "MINOR", "PATCH"))
    manifest = (INCLUDE.parent / "fpm.toml").read_text(encoding="utf-8")
    return [] if f'version = "{version}"' in manifest.splitlines() else [f"fpm.toml is not of version {version}"]


def main() -> int:
    header = (INCLUDE / "gpuwire.h").read_text(encoding="utf-8")
    module = module_facts(read_fortran(INCLUDE / "gpuwire.f90"))
    problems = differences(header_facts(header), module) + fpm_problems(header_facts(header))
    for pattern, replacement in DRIFTS:
        if not differences(header_facts(re.sub(pattern, replacement, header)), module):
            problems.append(f"the check would not notice a change to: {pattern}")
    print("\n".join(problems) or f"the module and the header agree on {len(module)} facts")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
