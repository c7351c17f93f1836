// SPDX-License-Identifier: GPL-2.0
/* Which layout a new program gets. */
#include <string.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "harness.h"
#include "layout.h"

#define ADDR_NO_PERMUTE 0x0010000
#define NOBODY 65534

static enum layout classify_layout_with_sysctl(const char *path, long value, long default_value)
{
	set_sysctl(path, value);
	enum layout layout = classify_layout("./report");

	set_sysctl(path, default_value);
	return layout;
}

TEST(every_region_is_independent_of_every_other)
{
	CHECK(classify_layout("./report") == PERMUTED);
}

TEST(stack_and_heap_start_anywhere_in_a_page)
{
	struct report reports[LAUNCHES];
	uint64_t stack_bits = 0, heap_bits = 0;

	collect_reports((char *[]){ "./report", NULL }, reports);
	for (int i = 1; i < LAUNCHES; i++) {
		stack_bits |= reports[i].address[STACK] ^ reports[0].address[STACK];
		heap_bits |= reports[i].address[HEAP] ^ reports[0].address[HEAP];
	}
	CHECK(stack_bits % PAGE == PAGE - 16);
	CHECK(heap_bits % PAGE == PAGE - 2 * sizeof(long));
}

TEST(unlimited_stack_does_not_turn_it_off)
{
	CHECK(setrlimit(RLIMIT_STACK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }) == 0);
	CHECK(classify_layout("./report") == PERMUTED);
}

TEST(sysctl_restores_stock_layout)
{
	CHECK(classify_layout_with_sysctl("/proc/sys/vm/aslp", 0, 1) == STOCK);
}

NAMED_ONLY_TEST(boot_parameter_restores_stock_layout)
{
	CHECK(classify_layout("./report") == STOCK);
}

TEST(randomize_va_space_works_as_before)
{
	CHECK(classify_layout_with_sysctl("/proc/sys/kernel/randomize_va_space", 0, 2) == FIXED);
	CHECK(classify_layout_with_sysctl("/proc/sys/kernel/randomize_va_space", 1, 2) == STOCK);
}

TEST(addr_no_randomize_works_as_before)
{
	personality(ADDR_NO_RANDOMIZE);
	CHECK(classify_layout("./report") == FIXED);
}

TEST(personality_restores_stock_layout)
{
	personality(ADDR_NO_PERMUTE);
	CHECK(classify_layout("./report") == STOCK);
	personality(ADDR_COMPAT_LAYOUT);
	CHECK(classify_layout("./report") == STOCK);
}

static enum layout classify_set_id_layout(mode_t mode)
{
	CHECK(chown("report", NOBODY, NOBODY) == 0 && chmod("report", mode) == 0 && chmod("/", 0755) == 0);
	enum layout layout = classify_layout("./report");

	CHECK(chown("report", 0, 0) == 0 && chmod("report", 0755) == 0);
	return layout;
}

TEST(set_id_exec_clears_the_personality)
{
	personality(ADDR_NO_PERMUTE | ADDR_COMPAT_LAYOUT | ADDR_NO_RANDOMIZE);
	CHECK(classify_set_id_layout(04755) == PERMUTED);
}

TEST(set_id_exec_ignores_the_stack_limit_of_its_caller)
{
	const rlim_t limit = IS_64BIT ? 90ULL << 40 : 2400 * MIB;

	CHECK(setrlimit(RLIMIT_STACK, &(struct rlimit){ limit, limit }) == 0);
	CHECK(classify_set_id_layout(04755) == PERMUTED);
}

static void set_attribute(const char *path, const char *value)
{
	CHECK(setxattr(path, "user.aslp", value, strlen(value), 0) == 0);
}

static void remove_attribute(const char *path)
{
	CHECK(removexattr(path, "user.aslp") == 0);
}

static enum layout classify_layout_with_attribute(const char *value)
{
	set_attribute("report", value);
	enum layout layout = classify_layout("./report");

	remove_attribute("report");
	return layout;
}

TEST(attribute_restores_stock_layout)
{
	CHECK(classify_layout_with_attribute("off") == STOCK);
	CHECK(classify_layout("./report") == PERMUTED);
}

TEST(other_attribute_values_are_ignored)
{
	const char *values[] = { "", "on", "of", "ofx", "offset" };

	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		CHECK(classify_layout_with_attribute(values[i]) == PERMUTED);
}

TEST(children_do_not_inherit_the_attribute)
{
	set_attribute("main", "off");
	int status = run_test("every_region_is_independent_of_every_other");

	remove_attribute("main");
	CHECK(status == 0);
}

TEST(set_id_exec_ignores_the_attribute)
{
	set_attribute("report", "off");
	enum layout setuid_layout = classify_set_id_layout(04755), setgid_layout = classify_set_id_layout(02755);

	remove_attribute("report");
	CHECK(setuid_layout == PERMUTED && setgid_layout == PERMUTED);
}

#define VARIABLE_COUNT 16
#define VARIABLE_LENGTH 100000

NAMED_ONLY_TEST(check_large_environment)
{
	for (char name[] = "A"; name[0] < 'A' + VARIABLE_COUNT; name[0]++)
		CHECK(getenv(name) && strspn(getenv(name), name) == VARIABLE_LENGTH);
}

/* exec copies the environment to a permuted address before it reads the attribute. */
TEST(large_environment_moves_to_the_stock_stack)
{
	static char value[VARIABLE_LENGTH + 1];
	int status = 0;

	for (char name[] = "A"; name[0] < 'A' + VARIABLE_COUNT; name[0]++)
		CHECK(setenv(name, memset(value, name[0], VARIABLE_LENGTH), 1) == 0);
	set_attribute("main", "off");
	for (int i = 0; i < 10; i++)
		status |= run_test("check_large_environment");
	remove_attribute("main");
	CHECK(status == 0);
}
