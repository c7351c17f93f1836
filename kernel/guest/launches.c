// SPDX-License-Identifier: GPL-2.0
/* Runs each line of the file "commands" the given number of times, and counts the failures. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "run.h"

#define MAX_WORDS 16
#define TIMEOUT_SECONDS 120

/* Only the first failure of a command prints its output. */
static int run_command(char *command, int failure_count)
{
	pid_t child = fork();

	if (child == 0) {
		char *argv[MAX_WORDS + 1] = { strtok(command, " ") };

		for (int i = 1; i < MAX_WORDS; i++)
			argv[i] = strtok(NULL, " ");
		if (failure_count && !(freopen("/tmp/output", "w", stdout) && freopen("/tmp/output", "w", stderr)))
			_exit(126);
		alarm(TIMEOUT_SECONDS);
		execv(argv[0], argv);
		_exit(127);
	}
	return wait_for_status(child);
}

int main(int argc, char **argv)
{
	FILE *commands = fopen("commands", "re");
	int command_count = 0, total_failure_count = 0;
	char command[512];

	if (argc != 2 || !commands)
		return 1;
	for (; fgets(command, sizeof(command), commands); command_count++) {
		long launch_count = atol(argv[1]);
		int failure_count = 0;

		command[strcspn(command, "\n")] = '\0';
		for (long i = 0; i < launch_count; i++)
			failure_count += run_command(command, failure_count) != 0;
		printf("%s: %ld launches, %d failed\n", command, launch_count, failure_count);
		fflush(stdout);
		total_failure_count += failure_count;
	}
	return !command_count || total_failure_count;
}
