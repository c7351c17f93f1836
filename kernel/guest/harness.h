/* SPDX-License-Identifier: GPL-2.0 */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "run.h"

#define PAGE 4096UL
#define MIB (1UL << 20)
#define GIB (1UL << 30)
#define IS_64BIT (sizeof(long) == 8)
#define ARRAY_SIZE(array) (sizeof(array) / sizeof(*(array)))

struct test {
	const char *name;
	void (*body)(void);
	/* Each round is a new process with a new layout. With 0, the test runs only when named. */
	int rounds;
	struct test *next;
};

void add_test(struct test *test);
_Noreturn void report_failure(const char *file, int line, const char *condition);

#define REPEATED_TEST(name, rounds)                                   \
	static void name(void);                                       \
	__attribute__((constructor)) static void add_##name(void)     \
	{                                                             \
		static struct test test = { #name, name, rounds, 0 }; \
		add_test(&test);                                      \
	}                                                             \
	static void name(void)
#define TEST(name) REPEATED_TEST(name, 1)
#define NAMED_ONLY_TEST(name) REPEATED_TEST(name, 0)
#define CHECK(condition) ((condition) ? (void)0 : report_failure(__FILE__, __LINE__, #condition))

/* Runs a test in a new process, which inherits limits and personality, and returns its wait status. */
int run_test(const char *name);
void set_sysctl(const char *path, long value);
/* A number from a line such as "VmPTE: 8 kB" in /proc/self/status. */
long read_status_field(const char *name);

static inline uintptr_t get_distance(uintptr_t a, uintptr_t b)
{
	return a > b ? a - b : b - a;
}

#endif
