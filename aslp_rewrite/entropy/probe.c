/* `probe COUNT` launches itself COUNT times, and each launch prints where its regions are.
 * As the first process of a guest, it ends by resetting the machine. */
#define _GNU_SOURCE
#include <gnu/libc-version.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static void *get_frame_address(void *unused)
{
    (void)unused;
    return __builtin_frame_address(0);
}

static void *map_page(void)
{
    return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* In the order of REGIONS in probe.py. */
static int print_addresses(void)
{
    void *heap = sbrk(0), *first = map_page(), *second = map_page(), *thread_stack;
    pthread_t thread;

    if (first == MAP_FAILED || second == MAP_FAILED || pthread_create(&thread, NULL, get_frame_address, NULL) ||
        pthread_join(thread, &thread_stack))
        return 1;
    printf("sample %lx %lx %lx %lx %lx %lx %lx %lx %lx\n", (unsigned long)__builtin_frame_address(0),
           (unsigned long)heap, (unsigned long)first, (unsigned long)second, (unsigned long)thread_stack,
           (unsigned long)gnu_get_libc_version(), getauxval(AT_BASE), getauxval(AT_SYSINFO_EHDR),
           (unsigned long)print_addresses);
    return 0;
}

static int launch_probes(char *program, long count)
{
    for (long index = 0; index < count; index++) {
        int status = -1;
        pid_t child = fork();

        if (child == 0) {
            execl(program, program, (char *)NULL);
            _exit(127);
        }
        if (child < 0 || waitpid(child, &status, 0) != child || status != 0) {
            fprintf(stderr, "launch %ld failed with wait status %#x\n", index + 1, status);
            return 1;
        }
    }
    return 0;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return print_addresses();

    /* The kernel puts the boot parameters that it does not know before the count. */
    int failed = launch_probes(argv[0], atol(argv[argc - 1]));

    if (getpid() == 1) {
        tcdrain(STDOUT_FILENO);
        reboot(RB_AUTOBOOT);
    }
    return failed;
}
