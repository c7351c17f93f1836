"""Runs the recipes in docs/build-systems.md as they are printed."""

import os
import re

import pytest
from support import COMMAND, ROOT, get_output
from throwaway_root import GREETING, copy_greeter

PAGE = (ROOT / "docs/build-systems.md").read_text()
RECIPES = dict(re.findall(r"^## (.+)\n\n```sh\n((?s:.*?))```", PAGE, re.MULTILINE))
LAST_STEPS = RECIPES.pop("After any of them")
RUST = """fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let caught = std::panic::catch_unwind(|| panic!()).is_err();
    println!("hello, code\\nhello, data\\nhello, world: {}", 41 + caught as i32);
}
"""


@pytest.mark.parametrize("system", ["Make", "CMake", "Meson", "Cargo"])
def test_recipe(system, tmp_path):
    source = copy_greeter(tmp_path)
    (source / "Cargo.toml").write_text('[package]\nname = "greeter"\nversion = "1.0.0"\nedition = "2021"\n')
    (source / "src").mkdir()
    (source / "src/main.rs").write_text(RUST)
    environment = {
        **os.environ,
        "PATH": f"{os.path.dirname(COMMAND)}:{os.environ['PATH']}",
        "CARGO_NET_OFFLINE": "true",
    }
    get_output("sh", "-ec", RECIPES[system] + LAST_STEPS, cwd=source, env=environment)
    report = get_output(COMMAND, "refresh", "--config", os.devnull, source / "stage", env=environment)
    assert report == f"refreshed: {1 if system == 'Cargo' else 2}, skipped: 0, failed: 0\n"
    assert get_output(source / "stage/usr/bin/greeter", env={"LD_LIBRARY_PATH": source / "stage/usr/lib"}) == GREETING
