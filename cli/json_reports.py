"""The JSON reports. Their keys are a public interface, so none is derived from a Python field name."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aslp_rewrite.api import Report
    from aslp_rewrite.corpus_runner.runner import CaseResult
    from aslp_rewrite.debug.debuginfo import DebugFile
    from aslp_rewrite.debug.locate import Location
    from aslp_rewrite.deploy.refresh.outcome import Outcome, Status
    from aslp_rewrite.inspection.guessing import GuessingBits
    from aslp_rewrite.inspection.report import GadgetSurvival, Inspection
    from aslp_rewrite.verify.findings import Verdict

JsonObject = dict[str, object]

_BATCH_REPORT_VERSION = 1


def serialize_rewrite(report: "Report") -> JsonObject:
    return {
        "source": report.source,
        "destination": report.destination,
        "functions": report.functions,
        "code_units": report.code_units,
        "objects": report.objects,
        "data_units": report.data_units,
        "build_id": report.build_id,
        "notices": report.notices,
    }


def serialize_verdict(verdict: "Verdict") -> JsonObject:
    return {
        "ok": not verdict.difference_count,
        "differences": [
            {
                "symbol": difference.symbol,
                "original_address": difference.original_address,
                "rewritten_address": difference.rewritten_address,
                "problem": difference.problem,
            }
            for difference in verdict.differences
        ],
        "difference_count": verdict.difference_count,
        "checked": verdict.checked,
        "unchecked": verdict.unchecked,
    }


def serialize_corpus_run(counts: Mapping[str, int], results: Sequence["CaseResult"]) -> JsonObject:
    return {
        "passed": counts["passed"],
        "failed": counts["failed"],
        "skipped": counts["skipped"],
        "programs": [
            {
                "name": result.name,
                "build": result.build,
                "status": result.status,
                "reason": result.reason,
                "seconds": result.seconds,
            }
            for result in results
        ],
    }


def serialize_batch(totals: Mapping["Status", int], outcomes: Sequence["Outcome"]) -> JsonObject:
    """Return the report of `refresh` or `restore`. The keys of `totals` are the values of `Status`."""
    return {
        "version": _BATCH_REPORT_VERSION,
        "totals": {status.value: count for status, count in totals.items()},
        "files": [
            {"path": outcome.path, "status": outcome.status.value, "reason": outcome.reason}
            for outcome in sorted(outcomes)
        ],
    }


def serialize_inspection(inspection: "Inspection") -> JsonObject:
    entropy = inspection.entropy
    return {
        "file": inspection.path,
        "units": sum(row.units for row in entropy.sections),
        "sections": [
            {
                "name": row.name,
                "holds": row.member_kind,
                "members": row.members,
                "units": row.units,
                "size": row.size,
                "largest_unit": row.largest_unit,
            }
            for row in entropy.sections
        ],
        "tied": [
            {"reason": row.reason, "units": row.units, "members": row.members, "freed_by": row.remedy}
            for row in entropy.constraints
        ],
        "segments": entropy.segments,
        "bits": {"function": _serialize_bits(entropy.function_bits), "object": _serialize_bits(entropy.object_bits)},
        "gadgets": _serialize_survival(inspection.survival) if inspection.survival else None,
    }


def _serialize_bits(bits: "GuessingBits") -> JsonObject:
    return {"address": bits.address, "given_neighbour": bits.given_neighbour}


def _serialize_survival(survival: "GadgetSurvival") -> JsonObject:
    return {"gadgets": survival.gadgets, "kept_address": survival.kept_address, "kept_distance": survival.kept_distance}


def serialize_location(location: "Location") -> JsonObject:
    return {
        "permuted": location.permuted,
        "shipped": location.original,
        "symbol": location.symbol,
        "offset": location.offset,
        "source": location.source,
        "line": location.line,
    }


def serialize_debug_file(debug_file: "DebugFile") -> JsonObject:
    return {"destination": debug_file.destination, "made_from": debug_file.made_from, "build_id": debug_file.build_id}
