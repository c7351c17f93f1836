// SPDX-License-Identifier: GPL-2.0
/* Uses all the stack and heap that exec reserves, and checks that its data segment is intact. */
#include <stdlib.h>
#include <string.h>

#include "growth.h"

#define MIB (1UL << 20)

static volatile int canary = 0x5a5a;

#ifdef ALIGNMENT
static char aligned[1] __attribute__((aligned(ALIGNMENT)));
#endif
#ifdef BSS_SIZE
static volatile char large_array[BSS_SIZE];
#endif

int main(void)
{
#ifdef ALIGNMENT
	char *volatile address = aligned;

	if ((uintptr_t)address % ALIGNMENT)
		return 4;
#endif
#ifdef BSS_SIZE
	large_array[0] = large_array[BSS_SIZE - 1] = 1;
#endif
	fill_stack(8 * MIB, MIB / 4);
	if (!grow_heap(128 * MIB))
		return 2;

	char *copy = strdup("malloc follows");

	return canary == 0x5a5a && copy && strlen(copy) == 14 ? 0 : 3;
}

#ifdef CUSTOM_ENTRY
/* The C library's start files cannot reach data that is over 2 GiB away. */
__attribute__((force_align_arg_pointer)) void _start(void)
{
	_exit(main());
}
#endif
