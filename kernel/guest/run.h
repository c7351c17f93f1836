/* SPDX-License-Identifier: GPL-2.0 */
#ifndef RUN_H
#define RUN_H

#include <sys/wait.h>
#include <unistd.h>

/* The child's wait status, or -1. */
static inline int wait_for_status(pid_t child)
{
	int status;

	return child > 0 && waitpid(child, &status, 0) == child ? status : -1;
}

static inline int run_program(char *const argv[])
{
	pid_t child = fork();

	if (child == 0) {
		execv(argv[0], argv);
		_exit(127);
	}
	return wait_for_status(child);
}

#endif
