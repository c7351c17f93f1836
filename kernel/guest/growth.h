/* SPDX-License-Identifier: GPL-2.0 */
#ifndef GROWTH_H
#define GROWTH_H

#include <alloca.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <unistd.h>

/* The program's name is the last string on the stack. */
static inline uintptr_t get_stack_top(void)
{
	return (getauxval(AT_EXECFN) | 4095) + 1;
}

/* Grows the stack into the last page of @size, writing every @stride bytes. Faults if it cannot. */
__attribute__((noinline, unused)) static void fill_stack(uintptr_t size, uintptr_t stride)
{
	uintptr_t length = (uintptr_t)__builtin_frame_address(0) - (get_stack_top() - size) - 512;
	volatile char *block = alloca(length);

	for (uintptr_t remaining = length; remaining > stride; remaining -= stride)
		block[remaining - 1] = 1;
	block[0] = 1;
}

static inline bool grow_heap(uintptr_t size)
{
	volatile char *block = sbrk(size);

	if (block == (void *)-1)
		return false;
	block[0] = block[size / 2] = block[size - 1] = 1;
	return true;
}

#endif
