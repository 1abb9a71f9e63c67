#include "trace/symbols.h"

#include "record/flight_format.h"
#include "trace/strings.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* For the lines of all files together. A large library's could take minutes. */
#define LINE_SECONDS 5

/* One file, and the addresses in it, in rising order. */
typedef struct object {
    const char *bytes;
    size_t size;
    trace_symbol **symbols;
    size_t count;
} object;

/* NULL unless the file has so many items there. */
static const void *part_of(const object *o, uint64_t offset, uint64_t count, size_t item_size)
{
    bool aligned = item_size == 1 || offset % sizeof(uintptr_t) == 0;
    return aligned && offset <= o->size && count <= (o->size - offset) / item_size
               ? o->bytes + offset
               : NULL;
}

static const char *string_in(const object *o, const ElfW(Shdr) * table, size_t index)
{
    const char *all = part_of(o, table->sh_offset, table->sh_size, 1);
    return all != NULL && index < table->sh_size && all[table->sh_size - 1] == '\0' ? all + index
                                                                                    : "";
}

/* Leaves out a C++ name's return type, template arguments and parameters, which fill lines. */
static void print_function(FILE *out, const char *name)
{
    static const char anonymous[] = "(anonymous namespace)::";
    char kept[200];
    size_t length = 0;
    int depth = 0;
    for (const char *at = name; *at != '\0' && length < sizeof kept; at++) {
        if (strncmp(at, anonymous, strlen(anonymous)) == 0) {
            at += strlen(anonymous) - 1;
        } else if (depth == 0 && strncmp(at, "operator", 8) == 0 && at != name && at[-1] == ':') {
            size_t rest = mr_min(9 + strcspn(at + 8 + (at[8] != '\0'), "("), strlen(at));
            memcpy(kept + length, at, mr_min(rest, sizeof kept - length));
            length += mr_min(rest, sizeof kept - length);
            break;
        } else if (*at == '<' || *at == '(') {
            depth++;
        } else if (*at == '>' || *at == ')') {
            depth--;
        } else if (depth == 0 && *at == ' ' && at[-(at != name)] == ')') {
            break;
        } else if (depth == 0) {
            kept[length] = *at;
            length = *at == ' ' ? 0 : length + 1;
        }
    }
    trace_clean_text(kept, length);
    (void)fwrite(kept, 1, length, out);
}

/* `line` may be NULL. */
static void add_text(trace_symbol *symbol, const char *function, const char *line)
{
    static char *(*demangle)(const char *name, char *buffer, size_t *size, int *status);
    bool mangled = strncmp(function, "_Z", 2) == 0;
    /* A machine that has run C++ has this library, and the command starts sooner without it. */
    void *library = mangled && demangle == NULL ? dlopen("libstdc++.so.6", RTLD_LAZY) : NULL;
    if (library != NULL)
        *(void **)&demangle = dlsym(library, "__cxa_demangle");
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (out == NULL)
        return;
    char *plain = mangled && demangle != NULL ? demangle(function, NULL, NULL, &(int){0}) : NULL;
    (void)fputs(symbol->text != NULL ? symbol->text : "", out);
    print_function(out, plain != NULL ? plain : function);
    if (line != NULL)
        (void)fprintf(out, " (%s)", line);
    (void)fprintf(out, " in %s\n", basename(symbol->path));
    free(plain);
    if (fclose(out) != 0)
        return;
    free(symbol->text);
    symbol->text = text;
}

/* The nearest symbol would not do: in a stripped library, that is mostly another function. */
static void find_functions(const object *o, const ElfW(Shdr) * table, const ElfW(Shdr) * names)
{
    size_t count = table->sh_size / sizeof(ElfW(Sym));
    const ElfW(Sym) *all = part_of(o, table->sh_offset, count, sizeof *all);
    /* The global ones are last, and are the better known of a function's names. */
    for (size_t i = count; all != NULL && i-- != 0;) {
        if (ELF64_ST_TYPE(all[i].st_info) != STT_FUNC || all[i].st_shndx == SHN_UNDEF)
            continue;
        size_t at = 0;
        for (size_t end = o->count; at < end;) {
            size_t middle = (at + end) / 2;
            if (o->symbols[middle]->address < all[i].st_value)
                at = middle + 1;
            else
                end = middle;
        }
        for (; at < o->count && o->symbols[at]->address - all[i].st_value < all[i].st_size; at++) {
            if (o->symbols[at]->text == NULL)
                add_text(o->symbols[at], string_in(o, names, all[i].st_name), NULL);
        }
    }
}

/* Returns what it printed, or NULL. */
static FILE *run_addr2line(const object *o, int fd, unsigned seconds)
{
    char path[32];
    int input = memfd_create("addresses", MFD_CLOEXEC);
    int output = memfd_create("lines", MFD_CLOEXEC);
    int status = 1;
    for (size_t i = 0; i < o->count; i++)
        (void)dprintf(input, "%" PRIx64 "\n", o->symbols[i]->address);
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), fd);
    pid_t child = lseek(input, 0, SEEK_SET) == 0 && output >= 0 ? fork() : -1;
    if (child == 0) {
        sigset_t none;
        (void)sigemptyset(&none);
        (void)sigprocmask(SIG_SETMASK, &none, NULL);
        (void)signal(SIGALRM, SIG_DFL);
        (void)alarm(seconds);
        (void)unsetenv("LD_PRELOAD");
        /* It would ask a server for what the file lacks. */
        (void)unsetenv("DEBUGINFOD_URLS");
        if (dup2(input, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
            freopen("/dev/null", "w", stderr) != NULL)
            (void)execlp("addr2line", "addr2line", "-a", "-f", "-i", "-e", path, NULL);
        _exit(1);
    }
    if (child > 0)
        (void)waitpid(child, &status, 0);
    (void)close(input);
    FILE *printed = status == 0 && lseek(output, 0, SEEK_SET) == 0 ? fdopen(output, "r") : NULL;
    if (printed == NULL)
        (void)close(output);
    return printed;
}

/* After each address come a function and then "file:line", for each inlined call. */
static void find_lines(const object *o, int fd, unsigned seconds)
{
    FILE *printed = run_addr2line(o, fd, seconds);
    char *function = NULL;
    char *line = NULL;
    size_t sizes[2] = {0};
    size_t seen = 0;
    while (printed != NULL && getline(&function, &sizes[0], printed) > 0) {
        if (strncmp(function, "0x", 2) == 0) {
            seen++;
            continue;
        }
        if (seen == 0 || seen > o->count || getline(&line, &sizes[1], printed) <= 0)
            break;
        char *end = strrchr(line, ':');
        if (end == NULL || strtoul(end + 1, &end, 10) == 0 || *function == '?')
            continue;
        *end = function[strcspn(function, "\n")] = '\0';
        trace_clean_text(line, strlen(line));
        add_text(o->symbols[seen - 1], function, line);
    }
    free(function);
    free(line);
    if (printed != NULL)
        (void)fclose(printed);
}

static bool is_the_loaded_one(const object *o, const ElfW(Ehdr) * head)
{
    const ElfW(Phdr) *segments = part_of(o, head->e_phoff, head->e_phnum, sizeof *segments);
    for (size_t i = 0; segments != NULL && i < head->e_phnum; i++) {
        if (part_of(o, segments[i].p_offset, segments[i].p_filesz, 1) == NULL)
            return false;
    }
    return segments != NULL && mr_flight_fingerprint(segments, head->e_phnum, (uintptr_t)o->bytes,
                                                     true) == o->symbols[0]->fingerprint;
}

static void search(const object *o, int fd, time_t seconds)
{
    const ElfW(Ehdr) *head = part_of(o, 0, 1, sizeof *head);
    if (head == NULL || !is_the_loaded_one(o, head) || head->e_shstrndx >= head->e_shnum)
        return;
    const ElfW(Shdr) *sections = part_of(o, head->e_shoff, head->e_shnum, sizeof *sections);
    for (size_t i = 0; sections != NULL && i < head->e_shnum && seconds > 0; i++) {
        const char *name = string_in(o, &sections[head->e_shstrndx], sections[i].sh_name);
        if (strcmp(name, ".debug_line") == 0)
            find_lines(o, fd, (unsigned)seconds);
    }
    for (size_t i = 0; sections != NULL && i < head->e_shnum; i++) {
        if ((sections[i].sh_type == SHT_SYMTAB || sections[i].sh_type == SHT_DYNSYM) &&
            sections[i].sh_link < head->e_shnum)
            find_functions(o, &sections[i], &sections[sections[i].sh_link]);
    }
}

static int by_object(const trace_symbol *a, const trace_symbol *b)
{
    if (a->fingerprint != b->fingerprint)
        return a->fingerprint < b->fingerprint ? -1 : 1;
    return strcmp(a->path, b->path);
}

static int by_object_and_address(const void *left, const void *right)
{
    const trace_symbol *a = *(trace_symbol *const *)left;
    const trace_symbol *b = *(trace_symbol *const *)right;
    int order = by_object(a, b);
    return order != 0 ? order : (a->address > b->address) - (a->address < b->address);
}

void trace_find_symbols(trace_symbol **symbols, size_t count)
{
    time_t deadline = time(NULL) + LINE_SECONDS;
    qsort((void *)symbols, count, sizeof(trace_symbol *), by_object_and_address);
    for (object o = {.symbols = symbols}; o.symbols != symbols + count; o.symbols += o.count) {
        struct stat info;
        o.count = 1;
        while (o.symbols + o.count != symbols + count &&
               by_object(o.symbols[0], o.symbols[o.count]) == 0)
            o.count++;
        int fd = open(o.symbols[0]->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (fd < 0)
            continue;
        o.size = fstat(fd, &info) == 0 && S_ISREG(info.st_mode) ? (size_t)info.st_size : 0;
        o.bytes = mmap(NULL, o.size, PROT_READ, MAP_PRIVATE, fd, 0);
        if (o.bytes != MAP_FAILED) {
            search(&o, fd, deadline - time(NULL));
            (void)munmap((void *)o.bytes, o.size);
        }
        (void)close(fd);
    }
}
