// SPDX-License-Identifier: GPL-2.0
/* Random vmalloc addresses. The suite compares what this prints between boots. */
#include <linux/filter.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "harness.h"

#define AREAS 64

/* Each socket filter allocates one vmalloc area. */
static void allocate_area(void)
{
	struct sock_filter accept = BPF_STMT(BPF_RET | BPF_K, 1);
	struct sock_fprog filter = { 1, &accept };

	CHECK(setsockopt(socket(AF_UNIX, SOCK_DGRAM, 0), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) == 0);
}

TEST(vmalloc_areas_are_apart)
{
	unsigned long long start, end, previous_end = 0;
	int areas = 0, adjacent_count = 0;
	char line[256];

	for (int i = 0; i < AREAS; i++)
		allocate_area();
	/* Without this, the addresses are shown hashed. */
	set_sysctl("/proc/sys/kernel/kptr_restrict", 1);
	FILE *file = fopen("/proc/vmallocinfo", "r");

	CHECK(file);
	printf("vmalloc areas at");
	while (fgets(line, sizeof(line), file)) {
		if (!strstr(line, " vmalloc") || sscanf(line, "%llx-%llx", &start, &end) != 2)
			continue;
		if (areas++ < 3)
			printf(" %llx", start);
		adjacent_count += start == previous_end;
		previous_end = end;
	}
	printf(" ...: %d of %d are adjacent to another\n", adjacent_count, areas);
	CHECK(areas >= AREAS && adjacent_count < areas / 4);
}
