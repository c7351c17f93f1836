// SPDX-License-Identifier: GPL-2.0
/* "reserve STACKS TIB" maps that many thread stacks, and then reserves that many TiB at once. */
#include <stdlib.h>

#include "reserve.h"

int main(int argc, char **argv)
{
	return !(argc == 3 && map_thread_stacks(atoi(argv[1])) && reserve_address_space(atoi(argv[2]) * TIB));
}
