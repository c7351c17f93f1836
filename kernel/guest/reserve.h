/* SPDX-License-Identifier: GPL-2.0 */
#ifndef RESERVE_H
#define RESERVE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>

#define TIB (1ULL << 40)

/* Maps 8 MiB each with a guard page, as pthread_create() does. */
static inline bool map_thread_stacks(int stack_count)
{
	const size_t guard_size = 4096, stack_size = 8 << 20;

	for (int i = 0; i < stack_count; i++) {
		char *stack = mmap(NULL, guard_size + stack_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

		if (stack == MAP_FAILED || mprotect(stack + guard_size, stack_size, PROT_READ | PROT_WRITE))
			return false;
	}
	return true;
}

/* Returns NULL on failure. */
static inline void *reserve_address_space(size_t size)
{
	void *mapping = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	return mapping == MAP_FAILED ? NULL : mapping;
}

#endif
