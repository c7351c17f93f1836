// SPDX-License-Identifier: GPL-2.0
/* A program for sanitizer builds: uses the heap and a thread, and checks that the runtime needed no help. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>

#define BUFFER_SIZE (1 << 20)

static void *fill_buffer(void *buffer)
{
	return memset(buffer, 1, BUFFER_SIZE);
}

int main(void)
{
	char *buffer = malloc(BUFFER_SIZE), *small_buffer = calloc(1, 16);
	pthread_t thread;

	if (!buffer || !small_buffer || pthread_create(&thread, NULL, fill_buffer, buffer) || pthread_join(thread, NULL))
		return 2;
	int sum = ((volatile char *)buffer)[BUFFER_SIZE - 1] + ((volatile char *)small_buffer)[15];

	free(buffer);
	free(small_buffer);
	/* In a layout that they cannot use, clang's runtimes set this flag and exec again. Containers forbid that. */
	if (personality(0xffffffff) & ADDR_NO_RANDOMIZE)
		return 3;
	return sum != 1;
}
