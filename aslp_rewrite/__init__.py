"""Address Space Layout Permutation for i386 and x86-64 ELF files. See docs/api.md."""

from typing import TYPE_CHECKING, Any

from aslp_rewrite.errors import AslpError, DamagedError, UnsupportedError

if TYPE_CHECKING:
    from aslp_rewrite.api import Report, prepare, restore, rewrite

__version__ = "0.1.0"
__all__ = ["AslpError", "DamagedError", "Report", "UnsupportedError", "prepare", "restore", "rewrite"]


def __getattr__(name: str) -> Any:
    """The jobs load on first use, so that `flags` and `--help` do not wait for numpy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from aslp_rewrite import api

    return getattr(api, name)
