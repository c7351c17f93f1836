"""The compiler and linker flags of an exact build, in which every object can move independently."""

import os

LINKERS = ("bfd", "gold", "lld", "mold")
COMPILE_FLAGS = ("-ffunction-sections", "-fdata-sections")

# The patterns for --unique live in a file, since a shell would expand them.
_RESPONSE_FILE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "exact.rsp")


def get_link_flags(linker: str = "bfd") -> list[str]:
    """Return the link flags for `linker`, which include COMPILE_FLAGS because LTO compiles at link time.

    Only GNU ld can keep each object's input section in the output.
    """
    return [*COMPILE_FLAGS, "-Wl,-q", *([f"-Wl,@{_RESPONSE_FILE}"] if linker == "bfd" else [])]
