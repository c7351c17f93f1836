"""Check an output against its original, without trusting the rewriter. Or test a directory of programs.

With --corpus, each program is built if it is source code, rewritten with several seeds, verified and run.
The status is 0 if nothing differs, and 1 otherwise.
"""

import argparse
import shlex
from pathlib import Path

from .json_reports import serialize_corpus_run, serialize_verdict
from .printing import open_progress_line, print_json, print_line
from .values import add_report_options, parse_positive_integer, parse_seconds


def _parse_build_command(text: str) -> str:
    if not shlex.split(text):
        raise argparse.ArgumentTypeError("the command is empty")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("original", nargs="?", metavar="ORIGINAL")
    parser.add_argument("rewritten", nargs="?", metavar="REWRITTEN")
    add_report_options(parser)
    corpus = parser.add_argument_group("testing a directory")
    corpus.add_argument(
        "--corpus", type=Path, metavar="DIR", help="linked programs, C and C++ files, or directories of source files"
    )
    corpus.add_argument(
        "--build",
        type=_parse_build_command,
        action="append",
        metavar="COMMAND",
        help="a compiler and its flags; repeatable (default: cc)",
    )
    corpus.add_argument(
        "--seeds", type=parse_positive_integer, default=3, metavar="COUNT", help="rewrites of each program (default: 3)"
    )
    corpus.add_argument(
        "--timeout", type=parse_seconds, default=30, metavar="SECONDS", help="for each run (default: 30)"
    )
    corpus.add_argument("-j", "--jobs", type=parse_positive_integer, metavar="N", help="default: one for each core")
    corpus.add_argument("--junit", type=Path, metavar="FILE", help="write a JUnit report")


def run_subcommand(arguments: argparse.Namespace) -> int:
    if arguments.corpus and not arguments.original:
        return _run_corpus(arguments)
    if arguments.corpus or not arguments.rewritten:
        arguments.usage_error("give ORIGINAL and REWRITTEN, or --corpus DIR")
    return _compare_files(arguments)


def _compare_files(arguments: argparse.Namespace) -> int:
    from aslp_rewrite.verify.compare import verify

    with open_progress_line(not arguments.quiet) as progress:
        verdict = verify(arguments.original, arguments.rewritten, progress=progress)
    if arguments.json:
        print_json(serialize_verdict(verdict))
        return int(verdict.difference_count > 0)
    for difference in verdict.differences:
        print_line(str(difference))
    if verdict.difference_count:
        print_line(f"{arguments.rewritten}: {verdict.difference_count:,} differences from {arguments.original}")
    elif not arguments.quiet:
        checked = ", ".join(f"{count:,} {description}" for description, count in verdict.checked.items() if count)
        print_line(f"{arguments.rewritten}: matches {arguments.original} in {checked}")
        for description in verdict.unchecked:
            print_line(f"not checked: {description}")
    return int(verdict.difference_count > 0)


def _run_corpus(arguments: argparse.Namespace) -> int:
    from aslp_rewrite.corpus_runner.junit import format_junit_report
    from aslp_rewrite.corpus_runner.runner import CorpusSettings, run_corpus
    from aslp_rewrite.util.files import write_report

    settings = CorpusSettings(range(1, arguments.seeds + 1), arguments.timeout)
    with open_progress_line(not arguments.quiet) as progress:
        results = run_corpus(arguments.corpus, arguments.build or ["cc"], settings, arguments.jobs, progress)
    counts = {status: sum(result.status == status for result in results) for status in ("passed", "failed", "skipped")}
    if arguments.json:
        print_json(serialize_corpus_run(counts, results))
    else:
        for result in results:
            if result.status == "failed" or (result.status == "skipped" and not arguments.quiet):
                build = f" [{result.build}]" if result.build else ""
                print_line(f"{result.name}{build}: {result.status}: {result.reason}")
        if not arguments.quiet:
            print_line(", ".join(f"{count} {status}" for status, count in counts.items()))
    if arguments.junit:
        write_report(arguments.junit, format_junit_report(results))
    return int(counts["failed"] > 0 or not counts["passed"])
