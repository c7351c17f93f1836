// SPDX-License-Identifier: GPL-2.0
/* A minimal Debian has no command for this. QEMU runs with -no-reboot, and so exits. */
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

int main(void)
{
	tcdrain(STDOUT_FILENO);
	return reboot(RB_AUTOBOOT);
}
