// SPDX-License-Identifier: GPL-2.0
/* A library of ordinary size. */
char library_data[256 * 1024];
