"""Settings and fixtures for every test."""

import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
pytest.register_assert_rewrite("debugging", "fuzzing", "installation", "support", "throwaway_root")


@pytest.fixture(autouse=True)
def isolate_from_host(tmp_path_factory, monkeypatch):
    """Give the test an empty state directory, dpkg database and HOME, which holds rpm's database on Debian."""
    home = tmp_path_factory.mktemp("home")
    # rustc and cargo may be rustup's proxies, which find the toolchain through HOME.
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup")))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("ASLP_STATE_DIR", str(home / "state"))
    monkeypatch.setenv("DPKG_ADMINDIR", str(home / "dpkg"))
    for name in ("XDG_STATE_HOME", "JOURNAL_STREAM", "DEBUGINFOD_URLS"):
        monkeypatch.delenv(name, raising=False)
