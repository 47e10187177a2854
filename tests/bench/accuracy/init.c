/* The guest's only program: holds memory, keeps each vCPU busy for a share of the time, and
 * reports its own view once a second. The kernel passes `percent=` and `mebibytes=` on from its
 * command line as environment variables. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000LL
#define PERIOD (SECOND / 5)

char *held; /* Global, so that the compiler cannot drop it. */

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static long long sleep_to_multiple_of(long long period) {
    long long due = (now() / period + 1) * period;
    struct timespec time = {due / SECOND, due % SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
    return due;
}

static void burn(int cpu, int percent) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    sched_setaffinity(0, sizeof only, &only);
    while (percent == 100) {}
    for (;;) {
        long long until = sleep_to_multiple_of(PERIOD) + PERIOD * percent / 100;
        /* Reading an emulated clock takes a lock in QEMU, so do it seldom. */
        while (now() < until)
            for (volatile int turn = 0; turn < 20000; turn++) {}
    }
}

static void load_modules(void) {
    glob_t found = {0};
    glob("/*.ko", 0, NULL, &found);
    for (size_t index = 0; index < found.gl_pathc; index++)
        if (syscall(SYS_finit_module, open(found.gl_pathv[index], O_RDONLY), "", 0))
            perror(found.gl_pathv[index]);
}

static long long read_number(const char *path, const char *format) {
    long long number = -1;
    FILE *file = fopen(path, "r");
    if (fscanf(file, format, &number) != 1) perror(path);
    fclose(file);
    return number;
}

int main(void) {
    int percent = atoi(getenv("percent"));
    size_t bytes = (size_t)atoi(getenv("mebibytes")) << 20;
    mount("proc", "/proc", "proc", 0, NULL);
    load_modules();
    for (int cpu = 0; percent && cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++)
        if (!fork()) burn(cpu, percent);
    held = memset(malloc(bytes + 1), 1, bytes);
    for (;;) {
        sleep_to_multiple_of(SECOND);
        long long idle_ticks = read_number("/proc/stat", "cpu %*d %*d %*d %lld"), at = now();
        long long total = read_number("/proc/meminfo", "MemTotal: %lld");
        long long available =
            read_number("/proc/meminfo", "MemTotal: %*d kB MemFree: %*d kB MemAvailable: %lld");
        printf("report %lld %lld %lld\n", at / 1000000, idle_ticks, total - available);
    }
}
