// SPDX-License-Identifier: GPL-2.0
/* Stack pinning. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "harness.h"

#define PR_SET_STACK_PIN 0x50494e53
#define PR_GET_STACK_PIN 0x50494e47
#define SS_AUTODISARM (1U << 31)
#define STACK_SIZE (16 * PAGE)

static void pin_stack(void)
{
	CHECK(prctl(PR_SET_STACK_PIN, 1L, 0L, 0L, 0L) == 0);
}

static void make_system_call(void)
{
	CHECK(syscall(SYS_getpid) > 0);
}

static void call_on_stack(void *stack)
{
	ucontext_t caller, callee;

	CHECK(stack && getcontext(&callee) == 0);
	callee.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = STACK_SIZE };
	callee.uc_link = &caller;
	makecontext(&callee, make_system_call, 0);
	CHECK(swapcontext(&caller, &callee) == 0);
}

static void call_on_heap(void)
{
	call_on_stack(malloc(STACK_SIZE));
}

static void check_killed(void (*scenario)(void))
{
	pid_t child = fork();

	if (child == 0) {
		scenario();
		_exit(0);
	}
	CHECK(WTERMSIG(wait_for_status(child)) == SIGSYS);
}

static void *call_thread_function(void *function)
{
	((void (*)(void))function)();
	return NULL;
}

static void run_in_thread(void (*function)(void))
{
	pthread_t thread;

	CHECK(pthread_create(&thread, NULL, call_thread_function, function) == 0 && pthread_join(thread, NULL) == 0);
}

TEST(unpinned_process_survives_on_the_heap)
{
	CHECK(prctl(PR_GET_STACK_PIN, 0L, 0L, 0L, 0L) == 0);
	call_on_heap();
}

static void pivot_to_heap(void)
{
	pin_stack();
	call_on_heap();
}

TEST(pinned_process_is_killed_on_the_heap)
{
	check_killed(pivot_to_heap);
}

static void pivot_ignoring_the_signal(void)
{
	signal(SIGSYS, SIG_IGN);
	pivot_to_heap();
}

static void pivot_in_new_thread(void)
{
	pin_stack();
	run_in_thread(call_on_heap);
}

static void pivot_after_another_thread_pinned(void)
{
	run_in_thread(pin_stack);
	call_on_heap();
}

static void pivot_to_mapping_that_grows_down(void)
{
	pin_stack();
	call_on_stack(mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_GROWSDOWN, -1, 0));
}

REPEATED_TEST(pin_cannot_be_bypassed, 4)
{
	check_killed(pivot_ignoring_the_signal);
	check_killed(pivot_in_new_thread);
	check_killed(pivot_after_another_thread_pinned);
	check_killed(pivot_to_mapping_that_grows_down);
	pin_stack();
	CHECK(prctl(PR_SET_STACK_PIN, 0L, 0L, 0L, 0L) == -1 && errno == EINVAL);
	CHECK(prctl(PR_GET_STACK_PIN, 0L, 0L, 0L, 0L) == 1);
}

TEST(fork_keeps_the_pin_and_exec_clears_it)
{
	pin_stack();
	check_killed(call_on_heap);
	CHECK(run_test("unpinned_process_survives_on_the_heap") == 0);
}

static void recurse(int frames)
{
	volatile char frame[STACK_SIZE];

	frame[0] = 1;
	make_system_call();
	if (frames)
		recurse(frames - 1);
	frame[1] = frame[0];
}

static void recurse_deeply(void)
{
	recurse(100);
}

TEST(pinned_stack_grows_even_when_split)
{
	pin_stack();
	recurse(10);
	CHECK(madvise((void *)(((uintptr_t)__builtin_frame_address(0) & -PAGE) - PAGE), PAGE, MADV_DONTFORK) == 0);
	recurse_deeply();
}

#ifdef __x86_64__
TEST(pinned_stack_pointer_may_be_below_the_mapped_stack)
{
	long result = SYS_getpid;

	pin_stack();
	asm volatile("sub $0x400000, %%rsp; syscall; add $0x400000, %%rsp" : "+a"(result) : : "rcx", "r11", "memory");
	CHECK(result == getpid());
}
#endif

static void start_children(void)
{
	char *argv[] = { "workloads/pie", NULL };
	pid_t child = fork();

	if (child == 0) {
		recurse(1);
		_exit(0);
	}
	CHECK(wait_for_status(child) == 0);
	child = vfork();
	if (child == 0)
		_exit(0);
	CHECK(wait_for_status(child) == 0);
	CHECK(posix_spawn(&child, argv[0], NULL, NULL, argv, environ) == 0 && wait_for_status(child) == 0);
}

static int run_cloned_child(void *unused)
{
	(void)unused;
	make_system_call();
	return 0;
}

TEST(pinned_process_makes_threads_and_children)
{
	pin_stack();
	run_in_thread(recurse_deeply);
	start_children();
	run_in_thread(start_children);
	CHECK(wait_for_status(clone(run_cloned_child, (char *)malloc(STACK_SIZE) + STACK_SIZE, CLONE_VM | SIGCHLD, NULL)) == 0);
}

static void pin_from_a_third_thread(void)
{
	run_in_thread(pin_stack);
	recurse_deeply();
}

TEST(threads_older_than_the_pin_keep_working)
{
	run_in_thread(pin_from_a_third_thread);
}

static volatile uintptr_t handler_frame;

static void handle_signal(int signal_number)
{
	(void)signal_number;
	handler_frame = (uintptr_t)__builtin_frame_address(0);
	make_system_call();
}

TEST(pinned_process_handles_signals_on_its_alternate_stack)
{
	int modes[] = { 0, SS_AUTODISARM };

	pin_stack();
	CHECK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handle_signal, .sa_flags = SA_ONSTACK }, NULL) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		stack_t stack = { .ss_sp = malloc(STACK_SIZE), .ss_size = STACK_SIZE, .ss_flags = modes[i] };

		CHECK(sigaltstack(&stack, NULL) == 0 && raise(SIGUSR1) == 0);
		CHECK(handler_frame - (uintptr_t)stack.ss_sp < STACK_SIZE);
	}
}
