// SPDX-License-Identifier: GPL-2.0
/* Instructions per operation, given a time stamp counter that counts instructions. */
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <x86intrin.h>

#include "run.h"

#define PAGE 4096
#define FAULT_COUNT 1000
#define FILE_SIZE (10 * 1024)
#define DATA_FILE "/tmp/data"
#define RESULT_FD 9
/* The cost depends a little on the layout of the measuring process, so average over many. */
#define PROCESS_COUNT 40

static char file_contents[FILE_SIZE];
static volatile char *next_page;
static int data_fd, request_fds[2], reply_fds[2];

static void require(bool condition)
{
	if (!condition)
		exit(1);
}

static void launch_dynamic(void)
{
	require(run_program((char *[]){ "./dynamic", NULL }) == 0);
}

static void launch_static(void)
{
	require(run_program((char *[]){ "./static", NULL }) == 0);
}

static char *map_pages(size_t page_count, int protection, int fd)
{
	char *pages = mmap(NULL, page_count * PAGE, protection, MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

	require(pages != MAP_FAILED);
	return pages;
}

static void map_and_unmap(void)
{
	munmap(map_pages(1, PROT_READ | PROT_WRITE, -1), PAGE);
}

/* The stock kernel merges a writable page with its neighbour and splits it off again, but not this one. */
static void map_unmergeable_and_unmap(void)
{
	munmap(map_pages(1, PROT_NONE, -1), PAGE);
}

static void map_touch_and_unmap(void)
{
	char *page = map_pages(1, PROT_READ | PROT_WRITE, -1);

	*(volatile char *)page = 1;
	munmap(page, PAGE);
}

/* The child exits at end of file, when the measuring process does. */
static void start_echo_process(void)
{
	char token;

	require(pipe(request_fds) == 0 && pipe(reply_fds) == 0);
	pid_t child = fork();

	require(child >= 0);
	if (child)
		return;
	close(request_fds[1]);
	while (read(request_fds[0], &token, 1) == 1 && write(reply_fds[1], &token, 1) == 1)
		;
	_exit(0);
}

/* Two context switches, since the guest has one CPU. */
static void exchange_token(void)
{
	char token = 0;

	require(write(request_fds[1], &token, 1) == 1 && read(reply_fds[0], &token, 1) == 1);
}

static void *return_argument(void *argument)
{
	return argument;
}

static void create_and_join_thread(size_t stack_size)
{
	pthread_attr_t attributes;
	pthread_t thread;

	require(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, stack_size) &&
		!pthread_create(&thread, &attributes, return_argument, NULL) && !pthread_join(thread, NULL));
}

static void run_thread_on_cached_stack(void)
{
	create_and_join_thread(8 << 20);
}

/* glibc caches at most 40 MiB of stacks, so it maps and unmaps this one each time. */
static void run_thread_on_new_stack(void)
{
	create_and_join_thread(48 << 20);
}

static void *allocate_and_touch(size_t size)
{
	volatile char *block = malloc(size);

	require(block);
	*block = 1;
	return (void *)block;
}

static void allocate_and_free(void)
{
	free(allocate_and_touch(64));
}

static void allocate_from_heap(void)
{
	allocate_and_touch(1024);
}

/* Above glibc's mmap threshold of 128 KiB. */
static void allocate_from_mapping(void)
{
	allocate_and_touch(256 * 1024);
}

static void open_data_file(void)
{
	data_fd = open(DATA_FILE, O_RDWR | O_CREAT | O_TRUNC, 0600);
	require(write(data_fd, file_contents, FILE_SIZE) == FILE_SIZE);
}

static void map_anonymous_pages(void)
{
	next_page = map_pages(FAULT_COUNT + 1, PROT_READ | PROT_WRITE, -1);
}

static void map_file_pages(void)
{
	open_data_file();
	require(posix_fallocate(data_fd, 0, (FAULT_COUNT + 1) * PAGE) == 0);
	next_page = map_pages(FAULT_COUNT + 1, PROT_READ | PROT_WRITE, data_fd);
}

/* A write, since a read fault on a file maps 16 pages at once. */
static void touch_next_page(void)
{
	*next_page = 1;
	next_page += PAGE;
}

static void open_and_close_file(void)
{
	require(close(open(DATA_FILE, O_RDONLY)) == 0);
}

static void stat_file(void)
{
	struct stat status;

	require(stat(DATA_FILE, &status) == 0);
}

static void read_file(void)
{
	require(pread(data_fd, file_contents, FILE_SIZE, 0) == FILE_SIZE);
}

static void create_and_delete_file(void)
{
	int fd = open("/tmp/new", O_WRONLY | O_CREAT | O_EXCL, 0600);

	require(write(fd, file_contents, FILE_SIZE) == FILE_SIZE && close(fd) == 0 && unlink("/tmp/new") == 0);
}

/* Operations that allocate or scan the page tables of a scattered mapping have no limit. */
static const struct operation {
	bool has_limit;
	const char *name;
	void (*run)(void);
	int round_count;
	void (*set_up)(void);
} operations[] = {
	{ true, "fork+exec+wait, dynamic PIE", launch_dynamic, 8, NULL },
	{ true, "fork+exec+wait, static", launch_static, 8, NULL },
	{ true, "mmap+munmap, first 50", map_and_unmap, 50, NULL },
	{ true, "mmap+munmap, first 2,000", map_and_unmap, 2000, NULL },
	{ true, "mmap+munmap, PROT_NONE, first 50", map_unmergeable_and_unmap, 50, NULL },
	{ true, "mmap+munmap, PROT_NONE, first 2,000", map_unmergeable_and_unmap, 2000, NULL },
	{ true, "context switch, pipe round trip", exchange_token, 200, start_echo_process },
	{ true, "malloc+free, 64 bytes", allocate_and_free, 2000, NULL },
	{ true, "malloc+write, 1 KiB from the heap", allocate_from_heap, 2000, NULL },
	{ true, "page fault, anonymous", touch_next_page, FAULT_COUNT, map_anonymous_pages },
	{ true, "page fault, private file", touch_next_page, FAULT_COUNT, map_file_pages },
	{ true, "open+close", open_and_close_file, 200, open_data_file },
	{ true, "stat", stat_file, 200, open_data_file },
	{ true, "read, 10 KiB", read_file, 200, open_data_file },
	{ true, "create+write+unlink, 10 KiB", create_and_delete_file, 100, NULL },
	{ false, "mmap+write+munmap, first 50", map_touch_and_unmap, 50, NULL },
	{ false, "mmap+write+munmap, first 2,000", map_touch_and_unmap, 2000, NULL },
	{ false, "pthread_create+join, cached stack", run_thread_on_cached_stack, 50, NULL },
	{ false, "pthread_create+join, new stack", run_thread_on_new_stack, 50, NULL },
	{ false, "malloc+write, 256 KiB, first 200", allocate_from_mapping, 200, NULL },
};

static unsigned long long count_instructions(const struct operation *operation)
{
	if (operation->set_up)
		operation->set_up();
	operation->run();
	unsigned long long start = __rdtsc();

	for (int i = 0; i < operation->round_count; i++)
		operation->run();
	return (__rdtsc() - start) / operation->round_count;
}

/* With the index of an operation, measures it and writes the count to RESULT_FD. */
int main(int argc, char **argv)
{
	unsigned long long count;
	int pipe_fds[2];

	if (argc == 2) {
		count = count_instructions(&operations[atoi(argv[1])]);
		return write(RESULT_FD, &count, sizeof(count)) != sizeof(count);
	}

	require(pipe(pipe_fds) == 0 && dup2(pipe_fds[1], RESULT_FD) >= 0);
	for (size_t i = 0; i < sizeof(operations) / sizeof(*operations); i++) {
		unsigned long long total = 0;
		char index[8];

		snprintf(index, sizeof(index), "%zu", i);
		for (int process = 0; process < PROCESS_COUNT; process++) {
			require(run_program((char *[]){ argv[0], index, NULL }) == 0);
			require(read(pipe_fds[0], &count, sizeof(count)) == sizeof(count));
			total += count;
		}
		printf("cost\t%s\t%s\t%llu\n", operations[i].has_limit ? "limited" : "unlimited", operations[i].name,
		       total / PROCESS_COUNT);
	}
	return 0;
}
