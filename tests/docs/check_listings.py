"""Check every c, cpp and fortran listing in the given Markdown pages. A listing is one of three kinds.

After <!-- from: PATH -->, it must be a run of lines of that file, where a line of "..." skips any.
With an #include, or a Fortran program or module, it is compiled as it stands; a program is also run, on two ranks.
Anything else is compiled as the body of a function, which sees the names in context.h or context.f90, and those that
a <!-- given: DECLARATIONS --> before it adds.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
FENCE = re.compile(
    r"(?:<!-- *(?P<directive>from|given):(?P<argument>(?:(?!-->).)*)-->\s*)?"
    r"^ *```(?P<language>[^\n`]*)\n(?P<code>.*?)^ *```",
    re.DOTALL | re.MULTILINE,
)
SKIP = re.compile(r"(//|/\*|!)? *\.\.\. *(\*/)?")
SUFFIXES = {"c": "c", "cpp": "cpp", "c++": "cpp", "cxx": "cpp", "fortran": "f90", "f90": "f90"}
WARNINGS = ["-Wall", "-Werror", "-Wno-unused-variable", "-Wno-unused-function"]
C_WARNINGS = [*WARNINGS, "-Wextra", "-Wno-unused-parameter", "-Wno-unused-but-set-variable"]
FLAGS = {
    "c": ["-std=c99", *C_WARNINGS],
    "cpp": ["-std=c++17", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", *C_WARNINGS],
    "f90": ["-std=f2018", "-fopenacc", "-fopenmp", "-Wno-unused-dummy-argument", *WARNINGS],
}


@dataclass(frozen=True)
class Listing:
    place: str
    suffix: str
    code: str
    origin: str
    given: str


def listings_of(page: Path) -> list[Listing]:
    text = page.read_text()
    found = []
    for fence in FENCE.finditer(text):
        if suffix := SUFFIXES.get(fence["language"].strip().lower()):
            line = text.count("\n", 0, fence.start("code"))
            directives = {fence["directive"]: (fence["argument"] or "").strip()}
            origin, given = directives.get("from", ""), directives.get("given", "")
            found.append(Listing(f"{page}:{line}", suffix, fence["code"], origin, given))
    return found


def differs_from_origin(listing: Listing) -> str:
    origin = ROOT / listing.origin
    if not origin.is_file():
        return f"there is no file {listing.origin}"
    lines = [line.strip() for line in listing.code.splitlines()]
    pattern = "".join(r"(?:.*\n)*?" if SKIP.fullmatch(line) else re.escape(line) + "\n" for line in lines)
    text = "".join(line.strip() + "\n" for line in origin.read_text().splitlines())
    return "" if re.search("^" + pattern, text, re.MULTILINE) else f"it is not an excerpt of {listing.origin}"


def translation_unit(listing: Listing) -> str:
    if listing.suffix != "f90":
        if re.search(r"^\s*#include", listing.code, re.MULTILINE):
            return listing.code
        body = f"int listing(void) {{\n{listing.code}\nreturn 0;\n}}"
        if listing.suffix == "cpp":
            body = f"void listing() {{\n{listing.code}\n}}"
        return f'#include "context.h"\n{listing.given}\n{body}\n'
    if re.search(r"^\s*(program|module) ", listing.code, re.MULTILINE | re.IGNORECASE):
        return listing.code
    context = (HERE / "context.f90").read_text()
    return (
        f"{context}\nmodule given\nuse context\nimplicit none\n{listing.given}\n"
        f"contains\nsubroutine listing()\n{listing.code}\nend subroutine\nend module\n"
    )


def complaint_of(command: list[str], folder: str) -> str:
    environment = {**os.environ, "GPUWIRE_TRANSPORT": "host", "GPUWIRE_TIMEOUT_S": "20"}
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=100)
    return f"{command[0]} ended with status {run.returncode}\n{run.stdout}{run.stderr}" if run.returncode else ""


def fault_of(listing: Listing, options: argparse.Namespace) -> str:
    if listing.origin:
        return differs_from_origin(listing)
    unit = translation_unit(listing)
    command = [getattr(options, listing.suffix), *FLAGS[listing.suffix], f"listing.{listing.suffix}"]
    command += [f"-I{folder}" for folder in (ROOT / "include", HERE, options.modules) if folder]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"listing.{listing.suffix}").write_text(unit)
        if not re.search(r"^\s*(int main\b|program )", unit, re.MULTILINE | re.IGNORECASE):
            return complaint_of([*command, "-c"], folder)
        if listing.suffix == "f90":
            command.append(options.module_library)
        command += [options.library, f"-Wl,-rpath,{Path(options.library).parent}", "-lm", "-o", "listing"]
        return complaint_of(command, folder) or complaint_of([options.mpiexec, "-n", "2", "./listing"], folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, help="default: README.md and docs/*.md")
    for suffix in FLAGS:
        parser.add_argument(f"--{suffix}", help="MPI's compiler wrapper; without it, the language is left out")
    for name in ("--mpiexec", "--library"):
        parser.add_argument(name, required=True)
    parser.add_argument("--modules", help="the folder of gpuwire.mod")
    parser.add_argument("--module-library", help="the compiled Fortran module")
    options = parser.parse_args()

    pages = options.pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    listings = [listing for page in pages for listing in listings_of(page) if getattr(options, listing.suffix)]
    with ThreadPoolExecutor(2) as pool:
        verdicts = pool.map(lambda listing: fault_of(listing, options), listings)
        faults = [f"{listing.place}: {fault}" for listing, fault in zip(listings, verdicts, strict=True) if fault]
    print(*faults, f"{len(listings) - len(faults)} listings passed, {len(faults)} failed", sep="\n")
    return 1 if faults or not listings else 0


if __name__ == "__main__":
    sys.exit(main())
