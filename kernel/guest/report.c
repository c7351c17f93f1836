// SPDX-License-Identifier: GPL-2.0
/* Writes the addresses of its regions to standard output. */
#include <gnu/libc-version.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "report.h"

int main(void)
{
	struct report report = { {
		[STACK] = (uintptr_t)__builtin_frame_address(0),
		[HEAP] = (uintptr_t)sbrk(0),
		[CODE] = (uintptr_t)main,
		[LOADER] = getauxval(AT_BASE),
		[LIBC] = (uintptr_t)gnu_get_libc_version(),
		[VDSO] = getauxval(AT_SYSINFO_EHDR),
		[MAPPING] = (uintptr_t)mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	} };

	return write(STDOUT_FILENO, &report, sizeof(report)) != sizeof(report);
}
