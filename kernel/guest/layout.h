/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAYOUT_H
#define LAYOUT_H

#include "report.h"

#define LAUNCHES 24

enum layout { FIXED, STOCK, PERMUTED, MIXED };

/* Runs argv, a build of report.c, LAUNCHES times. Every launch must succeed. */
void collect_reports(char *const argv[], struct report reports[LAUNCHES]);
/* The range, over all launches, of the distance between two regions. */
int64_t get_distance_range(const struct report reports[LAUNCHES], int region, int other_region);
enum layout classify_layout(const char *program);

#endif
