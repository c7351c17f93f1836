// SPDX-License-Identifier: GPL-2.0
/* Runs every test, or the one that is named, each in a separate process. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "harness.h"

static struct test *tests, **last = &tests;

void add_test(struct test *test)
{
	*last = test;
	last = &test->next;
}

void report_failure(const char *file, int line, const char *condition)
{
	dprintf(STDOUT_FILENO, "%s:%d: check failed: %s (errno %d)\n", file, line, condition, errno);
	_exit(1);
}

int run_test(const char *name)
{
	return run_program((char *[]){ "./main", "--in-process", (char *)name, NULL });
}

void set_sysctl(const char *path, long value)
{
	FILE *file = fopen(path, "w");

	CHECK(file && fprintf(file, "%ld\n", value) > 0 && fclose(file) == 0);
}

long read_status_field(const char *name)
{
	FILE *file = fopen("/proc/self/status", "r");
	char line[256];

	CHECK(file);
	do
		CHECK(fgets(line, sizeof(line), file));
	while (strncmp(line, name, strlen(name)));
	fclose(file);
	return atol(line + strlen(name) + 1);
}

static bool run_rounds(const struct test *test)
{
	int rounds = test->rounds ?: 1, status = 0, round;

	for (round = 0; round < rounds && status == 0; round++)
		status = run_test(test->name);
	if (status)
		printf("FAILED %zu-bit %s: wait status %#x in round %d\n", 8 * sizeof(long), test->name, status, round);
	else
		printf("ok %zu-bit %s\n", 8 * sizeof(long), test->name);
	fflush(stdout);
	return status == 0;
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[argc - 1] : NULL;
	int run_count = 0, failed = 0;

	for (struct test *test = tests; test; test = test->next) {
		if (name ? strcmp(name, test->name) != 0 : test->rounds == 0)
			continue;
		if (argc == 3) {
			test->body();
			return 0;
		}
		run_count++;
		failed += !run_rounds(test);
	}
	return !run_count || failed;
}
