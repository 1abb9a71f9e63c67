/* The process as the kernel sees it, and a made-up /proc and /sys for the library to read. */
#ifndef TESTS_PIN_MACHINE_H
#define TESTS_PIN_MACHINE_H

#include <stdbool.h>
#include <stddef.h>

/* Bytes that the program and the library have mapped and not unmapped. */
size_t machine_mapped(void);
/* Threads that they have started. */
size_t machine_threads_started(void);

size_t machine_resident(void);
size_t machine_locked(void);
/* Whether the mapping at `pointer` has one of the two-letter VmFlags of /proc/self/smaps. */
bool machine_has_flag(const void *pointer, const char *flag);
/* The bytes of that mapping that lie in transparent huge pages. */
size_t machine_in_huge_pages(const void *pointer);

/* Writes a file of the made-up machine, such as "/proc/meminfo". The first one puts that machine in
 * place of the real one, of which only the process's own maps and status stay visible. */
void machine_fake(const char *path, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Its free RAM and free 2 MiB pages. Mappings of such pages then succeed, with ordinary ones. */
void machine_fake_memory(size_t free_ram, size_t free_huge);
void machine_restore(void);

/* Runs `body` in a child of fork, where a failed assertion aborts. */
int machine_fork(void (*body)(void));
/* Expects the child to have returned from `body`. */
void machine_join(int child);

#endif
