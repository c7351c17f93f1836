"""The records of the two ELF classes. All other code reads them by field name, and so serves both."""

from typing import NamedTuple

import numpy as np


class ElfClass(NamedTuple):
    word_size: int
    header: np.dtype[np.void]
    segment: np.dtype[np.void]
    section: np.dtype[np.void]
    symbol: np.dtype[np.void]
    rel: np.dtype[np.void]
    rela: np.dtype[np.void]
    dynamic: np.dtype[np.void]
    compression: np.dtype[np.void]

    @property
    def address(self) -> str:
        return f"<u{self.word_size}"


def _build_elf_class(word_size: int, segment: str, symbol: str, compression: str) -> ElfClass:
    codes = {"b": "u1", "h": "<u2", "w": "<u4", "a": f"<u{word_size}", "s": f"<i{word_size}", "i": "V16"}

    def make_dtype(fields: str) -> np.dtype[np.void]:
        return np.dtype([(field[:-2], codes[field[-1]]) for field in fields.split()])

    return ElfClass(
        word_size,
        make_dtype(
            "ident:i type:h machine:h version:w entry:a phoff:a shoff:a flags:w"
            " ehsize:h phentsize:h phnum:h shentsize:h shnum:h shstrndx:h"
        ),
        make_dtype(segment),
        make_dtype("name:w type:w flags:a address:a offset:a size:a link:w info:w align:a entsize:a"),
        make_dtype(symbol),
        make_dtype("offset:a info:a"),
        make_dtype("offset:a info:a addend:s"),
        make_dtype("tag:a value:a"),
        make_dtype(compression),
    )


ELF32 = _build_elf_class(
    4,
    segment="type:w offset:a address:a physical:a filesz:a memsz:a flags:w align:a",
    symbol="name:w value:a size:a info:b other:b shndx:h",
    compression="type:w size:a align:a",
)
ELF64 = _build_elf_class(
    8,
    segment="type:w flags:w offset:a address:a physical:a filesz:a memsz:a align:a",
    symbol="name:w info:b other:b shndx:h value:a size:a",
    compression="type:w reserved:w size:a align:a",
)
