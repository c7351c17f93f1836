"""Sequential reading of DWARF-style bytes, for the few records that are too irregular for arrays."""

from aslp_rewrite.errors import DamagedError


class Cursor:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    def _make_overrun_error(self, size: int) -> DamagedError:
        return DamagedError(
            f"{size} byte(s) at offset {self.position:#x} exceed the section's size {len(self.data):#x}"
        )

    def read_byte(self) -> int:
        if self.position >= len(self.data):
            raise self._make_overrun_error(1)
        self.position += 1
        return self.data[self.position - 1]

    def read_bytes(self, size: int) -> bytes:
        if size < 0 or self.position + size > len(self.data):
            raise self._make_overrun_error(size)
        self.position += size
        return self.data[self.position - size : self.position]

    def read_uint(self, size: int) -> int:
        return int.from_bytes(self.read_bytes(size), "little")

    def read_string(self) -> bytes:
        end = self.data.find(b"\0", self.position)
        if end < 0:
            raise DamagedError(f"the string at offset {self.position:#x} has no terminator")
        return self.read_bytes(end + 1 - self.position)[:-1]

    def read_uleb(self) -> int:
        if self.position >= len(self.data):
            raise self._make_overrun_error(1)
        value = self.data[self.position]
        self.position += 1
        if value < 0x80:
            return value
        value &= 0x7F
        for shift in range(7, 140, 7):
            byte = self.read_byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise DamagedError(f"the LEB128 number before offset {self.position:#x} is longer than 20 bytes")

    def read_sleb(self) -> int:
        start = self.position
        value = self.read_uleb()
        bits = 7 * (self.position - start)
        return value - (1 << bits) if value >> (bits - 1) else value
