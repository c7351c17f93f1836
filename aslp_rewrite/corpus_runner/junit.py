"""Formats the results of a corpus run as a JUnit report."""

from collections.abc import Sequence
from xml.etree import ElementTree

from aslp_rewrite.corpus_runner.runner import CaseResult
from aslp_rewrite.errors import escape_unprintable


def format_junit_report(results: Sequence[CaseResult]) -> bytes:
    def count_status(status: str) -> str:
        return str(sum(result.status == status for result in results))

    suites = ElementTree.Element("testsuites")
    totals = {
        "tests": str(len(results)),
        "failures": count_status("failed"),
        "skipped": count_status("skipped"),
        "errors": "0",
    }
    suite = ElementTree.SubElement(suites, "testsuite", totals, name="aslp-rewrite")
    for result in results:
        names = {"name": escape_unprintable(result.name), "classname": escape_unprintable(result.build or "linked")}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
        if result.status != "passed":
            ElementTree.SubElement(
                case, "failure" if result.status == "failed" else "skipped", message=escape_unprintable(result.reason)
            )
    ElementTree.indent(suites)
    report: bytes = ElementTree.tostring(suites, "utf-8", xml_declaration=True)
    return report
