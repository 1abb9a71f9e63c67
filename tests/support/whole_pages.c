/* Linked into tests that run under `qemu-aarch64 -p 65536`. A kernel gives a program all of the
 * page in which its data ends, and the loader and libc use that room. QEMU 7 counts only the first
 * 4 KiB after the end as valid, until the page's protection is set again. */
#include <link.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

static int complete(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    uintptr_t page = (uintptr_t)getpagesize();
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        uintptr_t ends[] = {start + segment->p_filesz, start + segment->p_memsz};
        for (int k = 0; k < 2 && segment->p_type == PT_LOAD && (segment->p_flags & PF_W) != 0; k++)
            (void)mprotect((void *)((ends[k] - 1) & -page), page, PROT_READ | PROT_WRITE);
    }
    return 0;
}

__attribute__((constructor(101))) static void complete_pages(void)
{
    if (getpagesize() != 65536)
        _exit(1); /* the run would not show what it is meant to */
    dl_iterate_phdr(complete, NULL);
}
