"""Writes the completions for bash and zsh."""

import re
import shlex

from command_line import Command, Option, list_commands

_BASH = """\
_aslp_rewrite() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} options= words=
    case ${{COMP_WORDS[1]}} in
{cases}
    esac
    if [[ $word == -* ]]; then
        words=$options
    elif ((COMP_CWORD == 1)); then
        words={names}
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
    # The first word may also be the file to rewrite, and the word after `run` is a command.
    if ((COMP_CWORD == 1)); then
        compopt -o filenames 2>/dev/null
        mapfile -t -O ${{#COMPREPLY[@]}} COMPREPLY < <(compgen -f -- "$word")
    elif [[ ${{COMP_WORDS[1]}} == run && $COMP_CWORD == 2 && $word != -* && $word != */* ]]; then
        mapfile -t COMPREPLY < <(compgen -c -- "$word")
    fi
}}
complete -o default -F _aslp_rewrite aslp-rewrite
"""

_ZSH = """\
#compdef aslp-rewrite
local -a subcommands=({summaries})
if ((CURRENT == 2)) && [[ $PREFIX != -* ]]; then
    _describe command subcommands
    _files
    return
fi
case $words[2] in
{cases}
esac
"""


def render_bash_completion() -> str:
    plain, *named = list_commands()
    cases = "\n".join(_render_bash_case(command) for command in [*named, plain])
    return _BASH.format(cases=cases, names=shlex.quote(" ".join(command.name for command in named)))


def _render_bash_case(command: Command) -> str:
    flags = " ".join(flag for option in command.options for flag in option.flags)
    lines = [f"    {command.name or '*'})", f"        options={shlex.quote(flags)}"]
    for option in command.options:
        if option.choices and option.flags:
            choices = shlex.quote(" ".join(option.choices))
            lines.append(f"        case $previous in {'|'.join(option.flags)}) words={choices} ;; esac")
    return "\n".join([*lines, "        ;;"])


def render_zsh_completion() -> str:
    plain, *named = list_commands()
    summaries = shlex.join(f"{command.name}:{command.summary}" for command in named)
    return _ZSH.format(summaries=summaries, cases="\n".join(_render_zsh_case(command) for command in [*named, plain]))


def _render_zsh_case(command: Command) -> str:
    options = [_render_zsh_option(flag, option) for option in command.options for flag in option.flags]
    operands = "*::program:_normal" if command.name == "run" else "*:file:_files"
    skip_name = "shift words; ((CURRENT--)); " if command.name else ""
    return f"{command.name or '*'}) {skip_name}_arguments : {shlex.join([*options, operands])} ;;"


def _render_zsh_option(flag: str, option: Option) -> str:
    description = re.sub(r"[][:\\]", r"\\\g<0>", option.help)
    action = f"({' '.join(option.choices)})" if option.choices else "_files"
    return f"{flag}[{description}]" + (f":{option.value.replace(':', ' ')}:{action}" if option.value else "")
