"""Builds the programs that the benchmarks time. Each is built once for a work directory."""

import subprocess
from pathlib import Path

CORPUS = Path(__file__).resolve().parent.parent / "corpus"

_FUNCTION_TEMPLATE = """
static int table{n}[8] = {{{n}, 1}};
static inline int step{n}(struct state *state, int bias)
{{
    int mixed = state->left * {n} + bias;
    if (mixed & 1)
        state->right += table{n}[mixed & 7]++;
    return mixed ^ state->right;
}}
static __attribute__((noinline)) int run{n}(struct state *state, int rounds)
{{
    int total = run{previous}(state, rounds - 1);
    for (int round = 0; round < rounds; round++) {{
        int first = step{n}(state, round), second = step{n}(state, first);
        total += first > second ? step{n}(state, total) : second;
    }}
    return total;
}}
"""
_FUNCTION_COUNT = 300
# This many copies of the generated object have over 20 MB of DWARF.
_DEBUG_COPIES = 200


def _generate_source() -> str:
    prologue = (
        "struct state { int left, right; };\nstatic int run0(struct state *state, int rounds) { return rounds; }\n"
    )
    body = "".join(_FUNCTION_TEMPLATE.format(n=n, previous=n - 1) for n in range(1, _FUNCTION_COUNT + 1))
    start = f"void start(void) {{ struct state state = {{1}}; run{_FUNCTION_COUNT}(&state, 3); }}"
    return f"{prologue}{body}static __attribute__((constructor)) {start}\n"


class Inputs:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "generated.c").write_text(_generate_source())
        (directory / "empty.c").write_text("int main(void) { return 0; }\n")

    def __getitem__(self, name: str) -> Path:
        """NAME.stripped is the same program, prepared and stripped."""
        path = self.directory / name
        if not path.exists():
            subprocess.run(self._get_build_command(name), shell=True, check=True, cwd=self.directory)
        return path

    def _get_build_command(self, name: str) -> str:
        if name.endswith(".stripped"):
            return f"aslp-rewrite prepare '{self[name.removesuffix('.stripped')]}' -o {name} && strip {name}"
        whole = "-Wl,--whole-archive -l:libstdc++.a -Wl,--no-whole-archive"
        programs, exact = f"'{CORPUS}/programs'", "$(aslp-rewrite flags)"

        def link_copies(flags: str, count: int) -> str:
            objects = "generated.o " * count * (10 if name.endswith("-x10") else 1)
            return f"gcc -O2 {flags} -c generated.c && gcc {flags} empty.c {objects} -o {name}"

        return {
            **dict.fromkeys(("lua", "python", "llvm"), f"'{CORPUS}/link-programs' ."),
            "tiny": f"gcc -O2 -Wl,-q '{CORPUS}/cases/unrelocated_calls.c' -o tiny",
            "i386": f"g++ -m32 -static -Wl,-q empty.c {whole} -o i386",
            "library": f"gcc -shared -Wl,-q {whole} -lm -o library",
            "openssl": f"gcc -O2 -static -Wl,-q {programs}/openssl.c -lcrypto -o openssl 2>/dev/null",
            "sqlite": f"gcc -O2 -Wl,-q {programs}/sqlite.c -l:libsqlite3.a -lm -o sqlite",
            "rust": f"rustc -O -Clink-arg=-Wl,-q {programs}/panic.rs -o rust",
            "exact": link_copies(exact, 10),
            "debug": link_copies("-g -Wl,-q", _DEBUG_COPIES),
        }[name.removesuffix("-x10")]
