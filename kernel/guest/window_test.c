// SPDX-License-Identifier: GPL-2.0
/* The ranges that a 64-bit process keeps unmapped: the window, and those of sanitizers. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "harness.h"
#include "reserve.h"

#ifdef __x86_64__

REPEATED_TEST(window_fits_32_tib_after_thousand_thread_stacks, 20)
{
	CHECK(map_thread_stacks(1000) && reserve_address_space(32 * TIB));
}

REPEATED_TEST(large_stack_limit_leaves_the_window, 5)
{
	const rlim_t limits[] = { 4 * TIB, RLIM_INFINITY };

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		CHECK(setrlimit(RLIMIT_STACK, &(struct rlimit){ limits[i], RLIM_INFINITY }) == 0);
		CHECK(run_test("window_fits_32_tib_after_thousand_thread_stacks") == 0);
	}
}

#define RESULT_FD 9

NAMED_ONLY_TEST(write_window_address)
{
	CHECK(map_thread_stacks(100));
	uintptr_t address = (uintptr_t)reserve_address_space(32 * TIB);

	CHECK(address && write(RESULT_FD, &address, sizeof(address)) == sizeof(address));
}

TEST(window_address_is_random)
{
	uintptr_t address, minimum = UINTPTR_MAX, maximum = 0;
	int pipe_fds[2];

	CHECK(pipe(pipe_fds) == 0 && dup2(pipe_fds[1], RESULT_FD) >= 0);
	for (int i = 0; i < 30; i++) {
		CHECK(run_test("write_window_address") == 0);
		CHECK(read(pipe_fds[0], &address, sizeof(address)) == sizeof(address));
		minimum = address < minimum ? address : minimum;
		maximum = address > maximum ? address : maximum;
	}
	CHECK(maximum - minimum > 6 * TIB);
}

REPEATED_TEST(sanitizer_ranges_stay_unmapped, 20)
{
	const struct {
		uintptr_t start, end;
	} ranges[] = {
		{ 0x7fff7000, 0x10007fff8000 },	    /* AddressSanitizer's shadow */
		{ 0x500000000000, 0x540000010000 }, /* its allocator in clang 19 */
		{ 0x600000000000, 0x640000010000 }, /* its allocator in gcc 12 */
		{ 0x200000000000, 0x307000000000 }, /* the shadow and metadata of Go's race detector */
	};

	CHECK(map_thread_stacks(1000));
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		CHECK(mmap((void *)ranges[i].start, ranges[i].end - ranges[i].start, PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == (void *)ranges[i].start);
}

#endif
