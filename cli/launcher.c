/*
 * The aslp-rewrite command. It starts the Python script MAIN_SCRIPT, a path relative to this program's directory.
 *
 * `run` must pass its environment and signal dispositions on to another program. Python would obey that program's
 * variables, such as PYTHONHOME, and it overwrites two dispositions as it starts. So for `run` this renames the
 * variables and records the dispositions, and aslp_rewrite/deploy/inherited_state.py reverses both.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define SIGNALS_VARIABLE "ASLP_IGNORED_SIGNALS"
#define SAVED_PREFIX "ASLP_SAVED_"

static _Noreturn void fail(const char *action)
{
    fprintf(stderr, "aslp-rewrite: cannot %s: %s; reinstall aslp-rewrite\n", action, strerror(errno));
    exit(1);
}

static bool has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Python needs these to find a per-user installation and to decode file names. */
static bool is_needed_by_python(const char *entry)
{
    return has_prefix(entry, "HOME=") || has_prefix(entry, "LANG=") || has_prefix(entry, "LC_");
}

static int get_number_if_ignored(int signal_number)
{
    struct sigaction action;

    return sigaction(signal_number, NULL, &action) == 0 && action.sa_handler == SIG_IGN ? signal_number : 0;
}

static char **build_run_environment(void)
{
    size_t count = 0;

    while (environ[count])
        count++;
    char **entries = calloc(count + 2, sizeof *entries);
    if (!entries || asprintf(&entries[0], SIGNALS_VARIABLE "=%d,%d", get_number_if_ignored(SIGPIPE),
                             get_number_if_ignored(SIGXFSZ)) < 0)
        fail("allocate memory");
    for (size_t index = 0; index < count; index++) {
        const char *prefix = is_needed_by_python(environ[index]) ? "" : SAVED_PREFIX;

        if (asprintf(&entries[index + 1], "%s%s", prefix, environ[index]) < 0)
            fail("allocate memory");
    }
    return entries;
}

static char *find_main_script(void)
{
    /* AT_EXECFN also works in a chroot that has no /proc. */
    char *path = realpath((const char *)getauxval(AT_EXECFN), NULL), *script;

    if (!path && !(path = realpath("/proc/self/exe", NULL)))
        fail("find its own path");
    *strrchr(path, '/') = '\0';
    if (asprintf(&script, "%s/%s", path, MAIN_SCRIPT) < 0)
        fail("allocate memory");
    return script;
}

int main(int argc, char **argv)
{
    bool is_run = argc > 1 && strcmp(argv[1], "run") == 0;

    execve(find_main_script(), argv, is_run ? build_run_environment() : environ);
    fail("start " MAIN_SCRIPT);
}
