// SPDX-License-Identifier: GPL-2.0
/* The room that exec reserves for the stack and the heap. */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/resource.h>

#include "growth.h"
#include "harness.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static void check_runs(char *program)
{
	CHECK(run_program((char *[]){ program, NULL }) == 0);
}

static void set_stack_limit(rlim_t limit)
{
	CHECK(setrlimit(RLIMIT_STACK, &(struct rlimit){ limit, RLIM_INFINITY }) == 0);
}

REPEATED_TEST(every_kind_of_program_runs, 25)
{
	check_runs("workloads/fixed");
	check_runs("workloads/pie");
	check_runs("workloads/static");
	check_runs("workloads/static-pie");
	check_runs("workloads/far-apart");
	check_runs("workloads/aligned");
}

TEST(program_of_half_the_32bit_space_runs)
{
	set_sysctl("/proc/sys/vm/overcommit_memory", 1);
	for (int i = 0; i < 40; i++)
		check_runs("workloads/huge");
	set_sysctl("/proc/sys/vm/overcommit_memory", 0);
}

TEST(program_of_the_other_word_size_runs)
{
	check_runs(!IS_64BIT && access("/64", F_OK) == 0 ? "/64/workloads/pie" : "/32/workloads/pie");
	personality(PER_LINUX32 | ADDR_LIMIT_3GB);
	for (int i = 0; i < 20; i++)
		check_runs("/32/workloads/pie");
}

TEST(every_page_of_stack_and_heap_is_usable)
{
	char *heap = sbrk(128 * MIB);

	fill_stack(8 * MIB, PAGE / 2);
	CHECK(heap != (void *)-1);
	for (size_t offset = 0; offset < 128 * MIB; offset += PAGE)
		heap[offset] = 1;
}

NAMED_ONLY_TEST(overflow_stack)
{
	fill_stack(8 * MIB + PAGE, MIB / 4);
}

TEST(stack_still_ends_at_its_limit)
{
	CHECK(WTERMSIG(run_test("overflow_stack")) == SIGSEGV);
}

REPEATED_TEST(stack_limit_can_be_raised_while_running, 10)
{
	for (int i = 0; i < 200; i++)
		CHECK(mmap(NULL, MIB, PROT_READ, ANONYMOUS, -1, 0) != MAP_FAILED);
	set_stack_limit(120 * MIB);
	fill_stack(120 * MIB, 8 * MIB);
}

NAMED_ONLY_TEST(fill_a_large_stack_in_a_full_space)
{
	for (size_t size = SIZE_MAX / 2 + 1; size >= PAGE; size /= 2)
		while (mmap(NULL, size, PROT_READ, ANONYMOUS, -1, 0) != MAP_FAILED)
			;
	fill_stack(1500 * MIB, 64 * MIB);
}

REPEATED_TEST(large_stack_limit_is_reserved, 5)
{
	set_stack_limit(1500 * MIB);
	CHECK(run_test("fill_a_large_stack_in_a_full_space") == 0);
}

TEST(heap_grows_and_shrinks_from_an_unaligned_start)
{
	char *start = sbrk(0);

	for (int round = 0; round < 2; round++) {
		for (size_t size = 1; size < 3 * PAGE; size += 509) {
			CHECK(brk(start + size) == 0);
			memset(start, 1, size);
		}
		CHECK(brk(start) == 0);
	}
	brk(start - 1);
	CHECK(sbrk(0) == start);
}

TEST(data_limit_still_bounds_the_heap)
{
	CHECK(setrlimit(RLIMIT_DATA, &(struct rlimit){ 16 * MIB, 16 * MIB }) == 0);
	CHECK(grow_heap(8 * MIB));
	CHECK(!grow_heap(16 * MIB));
}

NAMED_ONLY_TEST(grow_a_large_heap_among_mappings)
{
	for (int i = 0; i < 200; i++)
		CHECK(mmap(NULL, PAGE, PROT_READ, ANONYMOUS, -1, 0) != MAP_FAILED);
	CHECK(grow_heap(300 * MIB) && grow_heap(300 * MIB));
}

REPEATED_TEST(heap_room_is_configurable, 10)
{
	set_sysctl("/proc/sys/vm/aslp_heap_room_mb", 600);
	int status = run_test("grow_a_large_heap_among_mappings");

	set_sysctl("/proc/sys/vm/aslp_heap_room_mb", 128);
	CHECK(status == 0);
}

TEST(hints_into_the_room_are_not_followed)
{
	uintptr_t hints[] = { get_stack_top() - 4 * MIB, ((uintptr_t)sbrk(0) & -PAGE) + 64 * MIB };

	for (size_t i = 0; i < ARRAY_SIZE(hints); i++) {
		void *mapping = mmap((void *)hints[i], PAGE, PROT_READ, ANONYMOUS, -1, 0);

		CHECK(mapping != MAP_FAILED && mapping != (void *)hints[i]);
	}
	fill_stack(8 * MIB, MIB / 4);
	CHECK(grow_heap(128 * MIB));
}

TEST(mremap_does_not_grow_into_the_stack_room)
{
	void *below = (void *)(get_stack_top() - 16 * MIB);

	CHECK(mmap(below, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == below);
	CHECK(mremap(below, PAGE, MIB, 0) == below);
	CHECK(mremap(below, MIB, 12 * MIB, 0) == MAP_FAILED);
	fill_stack(8 * MIB, MIB / 4);
}
