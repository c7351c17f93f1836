// SPDX-License-Identifier: GPL-2.0
/* The addresses of mappings, and their cost in VMAs and page tables. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

#include "growth.h"
#include "harness.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
/* Wider than any cluster, and a small part of the address space. */
#define MIN_SCATTER_DISTANCE ((uintptr_t)(IS_64BIT ? 1ULL << 36 : 16 * MIB))

static uintptr_t map_with_hint(uintptr_t hint, size_t size, int flags)
{
	void *mapping = mmap((void *)hint, size, PROT_READ | PROT_WRITE, ANONYMOUS | flags, -1, 0);

	CHECK(mapping != MAP_FAILED);
	return (uintptr_t)mapping;
}

static uintptr_t map_anonymous(size_t size)
{
	return map_with_hint(0, size, 0);
}

static void exhaust_scatter_budget(void)
{
	for (int i = 0; i < 300; i++)
		CHECK(munmap((void *)map_anonymous(PAGE), PAGE) == 0);
}

static bool are_mostly_scattered(const uintptr_t *addresses, size_t count)
{
	size_t scattered_count = 0;

	for (size_t i = 1; i < count; i++)
		scattered_count += get_distance(addresses[i], addresses[i - 1]) > MIN_SCATTER_DISTANCE;
	return scattered_count > count / 2;
}

static void load_libraries(uintptr_t addresses[30])
{
	for (int i = 0; i < 30; i++) {
		char path[32];

		snprintf(path, sizeof(path), "libraries/%d.so", i);
		void *library = dlopen(path, RTLD_NOW);

		CHECK(library);
		addresses[i] = (uintptr_t)dlsym(library, "library_data");
	}
}

TEST(first_mappings_are_scattered)
{
	uintptr_t addresses[40];

	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++)
		addresses[i] = map_anonymous(PAGE);
	CHECK(are_mostly_scattered(addresses, ARRAY_SIZE(addresses)));
}

TEST(libraries_are_scattered_after_the_budget_is_exhausted)
{
	uintptr_t addresses[30];

	exhaust_scatter_budget();
	load_libraries(addresses);
	CHECK(are_mostly_scattered(addresses, ARRAY_SIZE(addresses)));
}

static void *get_frame_address(void *unused)
{
	(void)unused;
	return __builtin_frame_address(0);
}

TEST(thread_stacks_are_scattered_after_the_budget_is_exhausted)
{
	pthread_t threads[20];
	uintptr_t addresses[ARRAY_SIZE(threads)];

	exhaust_scatter_budget();
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		CHECK(pthread_create(&threads[i], NULL, get_frame_address, NULL) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		CHECK(pthread_join(threads[i], (void **)&addresses[i]) == 0);
	CHECK(are_mostly_scattered(addresses, ARRAY_SIZE(addresses)));
}

TEST(later_mappings_form_clusters_with_random_gaps)
{
	unsigned int gaps_seen = 0, cluster_count = 0;
	uintptr_t previous;

	exhaust_scatter_budget();
	previous = map_anonymous(32 * PAGE);
	for (int i = 0; i < 1000; i++) {
		uintptr_t address = map_anonymous(32 * PAGE), gap = (previous - address) / PAGE - 32;

		if (gap < 32)
			gaps_seen |= 1U << gap;
		cluster_count += get_distance(address, previous) > MIN_SCATTER_DISTANCE;
		previous = address;
	}
	CHECK(__builtin_popcount(gaps_seen) >= (IS_64BIT ? 16 : 4));
	CHECK(cluster_count >= 8 && cluster_count <= 100);
}

TEST(children_of_one_parent_choose_differently)
{
	uintptr_t *addresses = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(addresses != MAP_FAILED);
	exhaust_scatter_budget();
	for (int i = 0; i < 20; i++) {
		pid_t child = fork();

		if (child == 0) {
			addresses[i] = map_anonymous(PAGE);
			_exit(0);
		}
		CHECK(wait_for_status(child) == 0);
	}
	CHECK(are_mostly_scattered(addresses, 20));
}

TEST(fixed_addresses_and_usable_hints_are_honoured)
{
	int flags[] = { 0, MAP_FIXED, MAP_FIXED_NOREPLACE };

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		uintptr_t free_address = map_anonymous(MIB);

		CHECK(munmap((void *)free_address, MIB) == 0);
		CHECK(map_with_hint(free_address, MIB, flags[i]) == free_address);
		CHECK(map_with_hint(free_address, MIB, 0) != free_address);
	}
}

TEST(hundred_thousand_small_mappings_succeed)
{
	for (int i = 0; i < 100000; i++)
		map_anonymous(PAGE);
	fill_stack(8 * MIB, MIB / 4);
	CHECK(grow_heap(128 * MIB));
}

TEST(page_tables_are_bounded)
{
	for (int i = 0; i < 10000; i++)
		*(char *)map_anonymous(PAGE) = 1;
	long kilobytes = read_status_field("VmPTE");

	printf("10,000 touched pages take %ld kB of page tables\n", kilobytes);
	CHECK(kilobytes < 6000);
}

REPEATED_TEST(gibibyte_fits_after_thirty_libraries, 40)
{
	uintptr_t addresses[30];

	load_libraries(addresses);
	for (int i = 0; i < 100; i++)
		map_anonymous(PAGE);
	map_anonymous(GIB);
}

/* The size of all holes from 64 KiB up to the highest mapping. Allocates nothing. */
static uint64_t count_unmapped_bytes(void)
{
	static char text[4 * MIB];
	int maps = open("/proc/self/maps", O_RDONLY);
	uint64_t hole_bytes = 0, previous_end = 16 * PAGE;
	size_t length = 0;

	for (ssize_t byte_count; (byte_count = read(maps, text + length, sizeof(text) - 1 - length)) > 0;)
		length += byte_count;
	CHECK(length > 0 && length < sizeof(text) - 1);
	for (char *cursor = text; *cursor; cursor++) {
		uint64_t start = strtoull(cursor, &cursor, 16), end = strtoull(cursor + 1, &cursor, 16);

		if (start > previous_end && start < 1ULL << 47)
			hole_bytes += start - previous_end;
		previous_end = end > previous_end ? end : previous_end;
		while (*cursor != '\n')
			cursor++;
	}
	return hole_bytes;
}

REPEATED_TEST(only_the_stack_room_is_left_when_mapping_fails, 5)
{
	for (size_t size = SIZE_MAX / 2 + 1; size >= PAGE; size /= 2)
		while (mmap(NULL, size, PROT_READ, ANONYMOUS, -1, 0) != MAP_FAILED)
			;
	fill_stack(8 * MIB, MIB / 4);
	/* The stack's guard gap. */
	CHECK(count_unmapped_bytes() <= MIB);
}

#ifdef __x86_64__
TEST(map_32bit_is_random_and_keeps_a_large_hole)
{
	uintptr_t previous = 0, scattered_count = 0;

	for (int i = 0; i < 40; i++) {
		uintptr_t address = map_with_hint(0, PAGE, MAP_32BIT);

		CHECK(address >= GIB && address < 2 * GIB);
		scattered_count += get_distance(address, previous) > MIB;
		previous = address;
	}
	CHECK(scattered_count > 20);
	CHECK(map_with_hint(0, 700 * MIB, MAP_32BIT) + 700 * MIB <= 2 * GIB);
}

TEST(addresses_above_47_bits_need_a_hint)
{
	const uintptr_t high = 1UL << 50;
	bool has_5_level_paging = map_with_hint(high, PAGE, 0) == high;

	CHECK((map_with_hint(high, PAGE, 0) >> 47 != 0) == has_5_level_paging);
	for (int i = 0; i < 1000; i++)
		CHECK(map_anonymous(PAGE) >> 47 == 0);
}
#endif
