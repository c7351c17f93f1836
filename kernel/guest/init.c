// SPDX-License-Identifier: GPL-2.0
/* The guest's first process: runs /64/main and /32/main with its own arguments, then powers off. */
#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <termios.h>

#include "run.h"

int main(int argc, char **argv)
{
	char *directories[] = { "/64", "/32" };
	int run_count = 0, has_failed = mount("proc", "/proc", "proc", 0, NULL) != 0;

	(void)argc;
	argv[0] = "./main";
	for (int i = 0; i < 2; i++) {
		if (chdir(directories[i]))
			continue;
		run_count++;
		has_failed |= run_program(argv) != 0;
	}
	puts(run_count && !has_failed ? "guest passed" : "guest failed");
	fflush(stdout);
	tcdrain(STDOUT_FILENO);
	return reboot(RB_AUTOBOOT);
}
