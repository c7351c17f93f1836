/* SPDX-License-Identifier: GPL-2.0 */
#ifndef REPORT_H
#define REPORT_H

#include <stdint.h>

enum region { STACK, HEAP, CODE, LOADER, LIBC, VDSO, MAPPING, REGIONS };

/* What the program "report" writes to its standard output. */
struct report {
	uint64_t address[REGIONS];
};

#endif
