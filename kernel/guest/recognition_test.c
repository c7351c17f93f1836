// SPDX-License-Identifier: GPL-2.0
/* Programs that exec recognizes from their dynamic section: sanitizer builds and loaders. */
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "harness.h"
#include "layout.h"

#define EXEC_FAILED 99
#define LOADER_PATH (IS_64BIT ? "/lib64/ld-linux-x86-64.so.2" : "/lib/ld-linux.so.2")

REPEATED_TEST(loader_runs_fixed_address_programs, 60)
{
	CHECK(run_program((char *[]){ LOADER_PATH, "workloads/fixed", NULL }) == 0);
	CHECK(run_program((char *[]){ LOADER_PATH, "workloads/far-apart", NULL }) == 0);
}

/* A 32-bit loader then gets the stock layout, in which the heap lacks the room that the workloads need. */
REPEATED_TEST(loader_runs_with_an_unlimited_stack, 10)
{
	CHECK(setrlimit(RLIMIT_STACK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }) == 0);
	CHECK(run_program((char *[]){ LOADER_PATH, "./empty-fixed", NULL }) == 0);
}

TEST(regions_of_a_loader_are_independent)
{
	const int regions[] = { STACK, HEAP, CODE, VDSO, MAPPING };
	struct report reports[LAUNCHES];

	collect_reports((char *[]){ LOADER_PATH, "./report", NULL }, reports);
	for (size_t i = 0; i < ARRAY_SIZE(regions); i++)
		CHECK(get_distance_range(reports, LIBC, regions[i]) > (int64_t)(128 * MIB));
}

TEST(static_pie_is_not_confined_like_a_loader)
{
	struct report reports[LAUNCHES];

	collect_reports((char *[]){ "./report-static-pie", NULL }, reports);
	CHECK(get_distance_range(reports, STACK, CODE) > (int64_t)(1100 * MIB));
}

/* These two use ThreadSanitizer if 64-bit, and AddressSanitizer if 32-bit. */
TEST(shared_sanitizer_runtime_gets_stock_layout)
{
	CHECK(classify_layout("./report-shared-sanitizer") == STOCK);
}

TEST(static_sanitizer_runtime_gets_stock_layout)
{
	CHECK(classify_layout("./report-static-sanitizer") == STOCK);
}

TEST(similar_symbol_names_are_not_recognized)
{
	CHECK(classify_layout("./report-similar-symbols") == PERMUTED);
}

#ifdef __x86_64__
TEST(address_sanitizer_is_permuted)
{
	CHECK(classify_layout("./report-address-sanitizer") == PERMUTED);
}
#endif

static char *map_file(const char *path, size_t *size)
{
	int fd = open(path, O_RDONLY);
	struct stat status;

	CHECK(fstat(fd, &status) == 0);
	*size = status.st_size;
	char *image = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);

	CHECK(image != MAP_FAILED);
	return image;
}

static ElfW(Shdr) *find_section(char *image, ElfW(Word) type)
{
	ElfW(Ehdr) *header = (void *)image;
	ElfW(Shdr) *sections = (void *)(image + header->e_shoff), *section = sections;

	while (section->sh_type != type)
		CHECK(++section < sections + header->e_shnum);
	return section;
}

/* The program may crash in its loader, but the kernel must return from exec without a warning. */
static void run_corrupted_image(const char *image, size_t size)
{
	int fd = open("corrupted", O_WRONLY | O_CREAT | O_TRUNC, 0755);

	CHECK(write(fd, image, size) == (ssize_t)size && close(fd) == 0);
	pid_t child = fork();

	if (child == 0) {
		close(STDOUT_FILENO);
		close(STDERR_FILENO);
		alarm(2);
		execl("corrupted", "corrupted", NULL);
		_exit(EXEC_FAILED);
	}
	CHECK(wait_for_status(child) != EXEC_FAILED << 8 && unlink("corrupted") == 0);
}

TEST(corrupted_dynamic_tables_do_not_harm_exec)
{
	const uint32_t values[] = { 0, 17, 0x7fffffff, 0xffffffff };
	size_t size;
	char *image = map_file("report-similar-symbols", &size);
	ElfW(Shdr) *dynamic = find_section(image, SHT_DYNAMIC), *hash = find_section(image, SHT_GNU_HASH);
	const struct {
		size_t offset, size;
	} ranges[] = {
		{ hash->sh_offset, 4 }, { hash->sh_offset + 4, 4 }, { hash->sh_offset + 8, 4 },
		{ hash->sh_offset + 16, hash->sh_size - 16 }, { dynamic->sh_offset, dynamic->sh_size },
		{ dynamic->sh_offset + sizeof(long), sizeof(long) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
		for (size_t j = 0; j < ARRAY_SIZE(values); j++) {
			image = map_file("report-similar-symbols", &size);
			for (size_t offset = 0; offset < ranges[i].size; offset += sizeof(*values))
				memcpy(image + ranges[i].offset + offset, &values[j], sizeof(*values));
			run_corrupted_image(image, size);
		}
	}
}
