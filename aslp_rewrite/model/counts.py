"""Counts the functions and objects of shuffled regions, and the units that contain them."""

from typing import NamedTuple

from aslp_rewrite.model.rewrite_map import RewriteMap, ShuffleMode


class Counts(NamedTuple):
    functions: int
    code_units: int
    objects: int
    data_units: int


def count_movable(rewrite_map: RewriteMap) -> Counts:
    def count_members_and_units(is_code: bool) -> tuple[int, int]:
        regions = [
            region
            for region in rewrite_map.regions
            if region.shuffle_mode == ShuffleMode.SHUFFLED and region.is_code == is_code
        ]
        member_counts = [rewrite_map.units.member_count[region.units] for region in regions]
        return sum(int(counts.sum()) for counts in member_counts), sum(
            int((counts > 0).sum()) for counts in member_counts
        )

    return Counts(*count_members_and_units(True), *count_members_and_units(False))
