#include "pin/machine.h"

#include "base/system.h"
#include "base/util.h"
#include "support/test.h"

#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_size_t mapped;
static atomic_size_t threads_started;
static bool huge_pages_are_fake;
static char root[64];

/* ---- What the linker routes through here ---- */

__typeof__(mmap) __real_mmap, __wrap_mmap;
__typeof__(munmap) __real_munmap, __wrap_munmap;
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;

static size_t in_pages(size_t size)
{
    return mr_align_up(size, (size_t)getpagesize());
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset)
{
    if (huge_pages_are_fake)
        flags &= ~MAP_HUGETLB;
    void *memory = __real_mmap(address, size, protection, flags, file, offset);
    if (memory != MAP_FAILED && (flags & MAP_FIXED) == 0)
        mapped += in_pages(size);
    return memory;
}

int __wrap_munmap(void *address, size_t size)
{
    int result = __real_munmap(address, size);
    if (result == 0)
        mapped -= in_pages(size);
    return result;
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *argument)
{
    threads_started++;
    return __real_pthread_create(thread, attributes, body, argument);
}

size_t machine_mapped(void)
{
    return mapped;
}

size_t machine_threads_started(void)
{
    return threads_started;
}

/* ---- The real kernel ---- */

static size_t status_bytes(const char *key)
{
    char line[256];
    size_t bytes = SIZE_MAX;
    FILE *file = fopen("/proc/self/status", "r");
    assert_non_null(file);
    while (fgets(line, sizeof line, file) != NULL) {
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = strtoull(line + strlen(key), NULL, 10) * MR_KIB;
    }
    assert_int_equal(fclose(file), 0);
    assert_int_not_equal(bytes, SIZE_MAX);
    return bytes;
}

size_t machine_resident(void)
{
    return status_bytes("VmRSS:");
}

size_t machine_locked(void)
{
    return status_bytes("VmLck:");
}

enum {
    LINE = 1024
};

/* The rest of that line of the mapping at `pointer` in /proc/self/smaps; empty if it has none. */
static void read_smaps(const void *pointer, const char *key, char value[LINE])
{
    char line[LINE];
    bool inside = false;
    FILE *file = fopen("/proc/self/smaps", "r");
    assert_non_null(file);
    value[0] = '\0';
    while (fgets(line, sizeof line, file) != NULL) {
        char *rest;
        uintptr_t low = strtoull(line, &rest, 16);
        if (*rest == '-')
            inside = low <= (uintptr_t)pointer && (uintptr_t)pointer < strtoull(rest + 1, NULL, 16);
        else if (inside && strncmp(line, key, strlen(key)) == 0)
            (void)snprintf(value, LINE, "%s", line + strlen(key));
    }
    assert_int_equal(fclose(file), 0);
}

bool machine_has_flag(const void *pointer, const char *flag)
{
    char flags[LINE];
    read_smaps(pointer, "VmFlags:", flags);
    return strstr(flags, flag) != NULL;
}

size_t machine_in_huge_pages(const void *pointer)
{
    char anonymous[LINE];
    char shared[LINE];
    read_smaps(pointer, "AnonHugePages:", anonymous);
    read_smaps(pointer, "ShmemPmdMapped:", shared);
    return (strtoull(anonymous, NULL, 10) + strtoull(shared, NULL, 10)) * 1024;
}

/* ---- The made-up machine ---- */

/* Makes the folders on the way. */
static const char *under_root(const char *path)
{
    static char full[MR_PATH_SIZE];
    (void)snprintf(full, sizeof full, "%s%s", root, path);
    for (char *slash = full + strlen(root); (slash = strchr(slash + 1, '/')) != NULL;) {
        *slash = '\0';
        (void)mkdir(full, 0755);
        *slash = '/';
    }
    return full;
}

static void make_root(void)
{
    static const char *const real[] = {"/proc/self/maps", "/proc/self/smaps", "/proc/self/status"};
    (void)snprintf(root, sizeof root, "/tmp/moorage-machine-XXXXXX");
    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < MR_COUNT(real); i++)
        assert_int_equal(symlink(real[i], under_root(real[i])), 0);
    mr_system_root = root;
}

void machine_fake(const char *path, const char *format, ...)
{
    if (root[0] == '\0')
        make_root();
    FILE *file = fopen(under_root(path), "w");
    assert_non_null(file);
    va_list args;
    va_start(args, format);
    (void)vfprintf(file, format, args);
    va_end(args);
    assert_int_equal(fclose(file), 0);
}

void machine_fake_memory(size_t free_ram, size_t free_huge)
{
    size_t kib = free_ram / MR_KIB;
    size_t pages = free_huge / (2 * MR_MIB);
    machine_fake("/proc/meminfo",
                 "MemTotal:       %zu kB\nMemFree:        %zu kB\nMemAvailable:   %zu kB\n"
                 "SwapTotal:      99999999 kB\nSwapFree:       99999999 kB\n"
                 "HugePages_Total:   %zu\nHugePages_Free:    %zu\nHugePages_Rsvd:    0\n"
                 "HugePages_Surp:    0\nHugepagesize:       2048 kB\n",
                 2 * kib + free_huge / MR_KIB, kib / 4, kib, pages, pages);
    machine_fake("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "%zu\n", pages);
    machine_fake("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "%zu\n", pages);
    machine_fake("/sys/kernel/mm/hugepages/hugepages-2048kB/resv_hugepages", "0\n");
    huge_pages_are_fake = pages != 0;
}

static int remove_entry(const char *path, const struct stat *props, int type, struct FTW *place)
{
    (void)props, (void)type, (void)place;
    return remove(path);
}

void machine_restore(void)
{
    if (root[0] == '\0')
        return;
    mr_system_root = "";
    huge_pages_are_fake = false;
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    root[0] = '\0';
}

/* ---- Children ---- */

int machine_fork(void (*body)(void))
{
    (void)fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child != 0)
        return child;
    /* Otherwise cmocka would go on to run the other tests in the child. */
    (void)setenv("CMOCKA_TEST_ABORT", "1", 1);
    (void)signal(SIGSEGV, SIG_DFL);
    (void)signal(SIGBUS, SIG_DFL);
    body();
    _exit(0);
}

void machine_join(int child)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (status != 0)
        fail_msg("the child ended with status %d, signal %d", WEXITSTATUS(status),
                 WTERMSIG(status));
}
