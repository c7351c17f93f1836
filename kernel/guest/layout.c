// SPDX-License-Identifier: GPL-2.0
/* Classifies the layout that a program gets, from the addresses of several launches. */
#include <string.h>

#include "harness.h"
#include "layout.h"

void collect_reports(char *const argv[], struct report reports[LAUNCHES])
{
	int pipe_fds[2], console_fd = dup(STDOUT_FILENO), failure_count = 0;

	CHECK(pipe(pipe_fds) == 0 && dup2(pipe_fds[1], STDOUT_FILENO) >= 0);
	for (int i = 0; i < LAUNCHES; i++)
		failure_count += run_program(argv) != 0;
	CHECK(dup2(console_fd, STDOUT_FILENO) >= 0 && failure_count == 0);
	CHECK(read(pipe_fds[0], reports, LAUNCHES * sizeof(*reports)) == LAUNCHES * sizeof(*reports));
}

int64_t get_distance_range(const struct report reports[LAUNCHES], int region, int other_region)
{
	int64_t minimum = INT64_MAX, maximum = INT64_MIN;

	for (int i = 0; i < LAUNCHES; i++) {
		int64_t difference = reports[i].address[region] - reports[i].address[other_region];

		minimum = difference < minimum ? difference : minimum;
		maximum = difference > maximum ? difference : maximum;
	}
	return maximum - minimum;
}

/* The stock kernel moves the stack at most 16 GiB from the top. A 32-bit top depends on the kernel. */
static bool has_stock_stack(const struct report reports[LAUNCHES])
{
	for (int i = 0; i < LAUNCHES; i++)
		if (reports[i].address[STACK] < reports[i].address[LOADER] ||
		    (IS_64BIT && reports[i].address[STACK] < (1ULL << 47) - 17ULL * GIB))
			return false;
	return true;
}

enum layout classify_layout(const char *program)
{
	const int64_t min_range = IS_64BIT ? 1LL << 45 : 1LL << 29;
	struct report reports[LAUNCHES];
	bool all_independent = true;

	collect_reports((char *[]){ (char *)program, NULL }, reports);
	if (memcmp(reports, reports + 1, (LAUNCHES - 1) * sizeof(*reports)) == 0)
		return FIXED;
	if (get_distance_range(reports, LOADER, VDSO) == 0 && has_stock_stack(reports) &&
	    get_distance_range(reports, LOADER, LIBC) <= (int64_t)(2 * MIB))
		return STOCK;
	for (int region = 0; region < REGIONS; region++)
		for (int other_region = 0; other_region < region; other_region++)
			all_independent &= get_distance_range(reports, region, other_region) > min_range;
	return all_independent ? PERMUTED : MIXED;
}
