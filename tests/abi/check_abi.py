"""Compare the library and its header with abi.txt, which programs built against any release rely on.

usage: check_abi.py C_COMPILER INCLUDE_DIR LIBRARY [--extend]
With --extend, what is new goes into the list. Nothing ever leaves it.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

LIST = Path(__file__).with_name("abi.txt")
SYSTEM_LIBRARY = re.compile(r"(libc|libm|libdl|librt|libpthread|libgcc_s|ld-linux[\w-]*)\.so")
# A struct may grow at its end, so its listed size is only a floor.
SIZE = re.compile(r"size (\w+) (\d+)")


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def declarations(header: str) -> str:
    """The header with no comment, directive or attribute, on one line."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)
    text = re.sub(r'^\s*#.*$|extern "C" \{', "", text, flags=re.MULTILINE)
    text = re.sub(r"\bGPUWIRE_\w+|\bstruct (?=\w+ \*)", "", text)
    return " ".join(text.split())


def signature(result: str, parameters: str) -> str:
    types = [re.sub(r"(?<=[ *])\w+$", "", parameter.strip()).strip() for parameter in parameters.split(",")]
    return f"({', '.join(types)}) -> {result.strip()}"


def functions(code: str) -> dict[str, str]:
    found = re.findall(r"([\w *]+?)\b(gpuwire_\w+)\(([^()]*)\) ?;", code)
    return {name: signature(result, parameters) for result, name, parameters in found}


def aliases(code: str) -> list[str]:
    plain = re.findall(r"typedef (\w+) (\w+);", code)
    callbacks = re.findall(r"typedef ([\w *]+?)\(\*(\w+)\)\(([^()]*)\);", code)
    return [f"type {name} {meaning}" for meaning, name in plain] + [
        f"type {name} {signature(result, parameters)}" for result, name, parameters in callbacks
    ]


def measured(compiler: str, include: Path, header: str) -> list[str]:
    """Constants, sizes and offsets, as the compiler sees them."""
    names = re.findall(r"^#define (GPUWIRE_(?!VERSION_(?:MINOR|PATCH))\w+) +[-(\d]", header, flags=re.MULTILINE)
    numbers = {f"constant {name}": name for name in names}
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", declarations(header)):
        numbers[f"size {struct}"] = f"sizeof({struct})"
        for kind, field in re.findall(r"(\w[\w *]*?) ?(\w+);", body):
            numbers[f"offset {struct}.{field} {kind}"] = f"offsetof({struct}, {field})"
    prints = "".join(f'printf("{label} %lld\\n", (long long){value});\n' for label, value in numbers.items())
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "measure.c"), Path(folder, "measure")
        source.write_text(f"#include <gpuwire.h>\n#include <stdio.h>\nint main(void) {{\n{prints}}}\n")
        output_of(compiler, f"-I{include}", source, "-o", program)
        return output_of(program).splitlines()


def library_faults(library: str, declared: set[str]) -> list[str]:
    exported = {line.split()[-1] for line in output_of("nm", "--dynamic", "--defined-only", library).splitlines()}
    faults = [f"exported but not declared: {name}" for name in sorted(exported - declared)]
    faults += [f"declared but not exported: {name}" for name in sorted(declared - exported)]
    dynamic = output_of("readelf", "--dynamic", library)
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    faults += [f"the library links {name}" for name in needed if not SYSTEM_LIBRARY.match(name)]
    if not re.search(r"\(SONAME\).*\[libgpuwire\.so\.1\]", dynamic):
        faults.append("the SONAME is not libgpuwire.so.1")
    if "NODELETE" not in dynamic:
        faults.append("the library can be unloaded under its own threads")
    return faults


def still_holds(entry: str, present: list[str]) -> bool:
    if size := SIZE.fullmatch(entry):
        sizes = (SIZE.fullmatch(other) for other in present)
        return any(now and now[1] == size[1] and int(now[2]) >= int(size[2]) for now in sizes)
    return entry in present


def main(compiler: str, include: Path, library: str, extend: bool) -> int:
    header = (include / "gpuwire.h").read_text()
    code = declarations(header)
    declared = functions(code)
    present = [f"function {name}{types}" for name, types in declared.items()]
    present += aliases(code) + measured(compiler, include, header)

    listed = LIST.read_text().splitlines()
    if extend:
        listed = sorted({*listed, *present})
        LIST.write_text("\n".join(listed) + "\n")
    faults = [f"changed or gone: {entry}" for entry in listed if not still_holds(entry, present)]
    faults += [f"new, and to be listed with --extend: {entry}" for entry in present if entry not in listed]
    faults += library_faults(library, set(declared))
    wrapped = set(re.findall(r"\w+", (include / "gpuwire.hpp").read_text()))
    faults += [f"gpuwire.hpp does not cover {name}" for name in declared if name not in wrapped]
    print("\n".join(faults) or f"all {len(listed)} entries hold")
    return 1 if faults else 0


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[4:] not in ([], ["--extend"]):
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], extend=len(sys.argv) == 5))
