"""The symbols that linkers and startup files define by convention."""

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.symbols import SymbolTable
from aslp_rewrite.util.arrays import BoolArray

FILE_START = ("__ehdr_start", "__executable_start")
CODE_END = ("etext", "_etext", "__etext")
DATA_START = ("__data_start", "data_start")
DATA_END = ("_edata", "edata", "_end", "end", "__bss_start")
TABLE_START = ("_GLOBAL_OFFSET_TABLE_", "_PROCEDURE_LINKAGE_TABLE_")
INIT_AND_FINI = ("_init", "_fini")

# Every linker defines these by a section of their own, or as an empty range.
_LINKER_PREFIXES = (
    *("__start_", "__stop_", "__init_array_", "__fini_array_", "__preinit_array_", "__rela_iplt_", "__rel_iplt_"),
    *("__GNU_EH_FRAME_HDR", "_DYNAMIC", "__dso_handle", "__TMC_", "__tdata_start", "_TLS_MODULE_BASE_", ".L"),
)


def is_bound(
    symbols: SymbolTable, names: tuple[str, ...] = (*FILE_START, *CODE_END, *DATA_START, *DATA_END, *TABLE_START)
) -> BoolArray:
    """Return a mask of the linker's symbols among `names`, which mark an edge. A variable may have such a name too."""
    is_marker = (symbols.size == 0) & (symbols.type == c.STT_NOTYPE) | symbols.has_prefix("_")
    mask: BoolArray = symbols.has_name(names) & is_marker & (symbols.section != c.SHN_UNDEF)
    return mask


def is_linker_defined(symbols: SymbolTable) -> BoolArray:
    masks = [is_bound(symbols), symbols.has_name(INIT_AND_FINI), *map(symbols.has_prefix, _LINKER_PREFIXES)]
    mask: BoolArray = np.logical_or.reduce(masks)
    return mask
