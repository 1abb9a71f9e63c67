#include "top/survey.h"

#include "base/kind.h"
#include "base/lock.h"
#include "base/memfd.h"
#include "command.h"
#include "trace/strings.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* For all processes together. */
#define PATIENCE_MS 1000

/* The next entry whose name is a number, or 0. */
static int next_id(DIR *folder)
{
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        long id = strtol(entry->d_name, NULL, 10);
        if (id > 0)
            return (int)id;
    }
    return 0;
}

/* A file of one process or thread, as a line with spaces between its words. */
static void read_line(int folder, int id, const char *file, char *text, size_t room)
{
    char path[32];
    (void)snprintf(path, sizeof path, "%d/%s", id, file);
    int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd >= 0 ? read(fd, text, room - 1) : 0;
    if (fd >= 0)
        (void)close(fd);
    for (ssize_t i = 0; i < length; i++) {
        if (text[i] == '\0' || text[i] == '\n')
            text[i] = ' ';
    }
    while (length > 0 && text[length - 1] == ' ')
        length--;
    text[length > 0 ? length : 0] = '\0';
    trace_clean_text(text, strlen(text));
}

/* The descriptor may stand for another file by now, which merely opening could disturb. */
static mr_board *open_board(int threads, int thread, const char *descriptor)
{
    static const char expected[] = "/memfd:moorage ";
    char path[48];
    char target[sizeof expected] = "";
    (void)snprintf(path, sizeof path, "%d/fd/%ld", thread, strtol(descriptor, NULL, 10));
    if (readlinkat(threads, path, target, sizeof target - 1) < 0 || strcmp(target, expected) != 0)
        return NULL;
    int fd = openat(threads, path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    mr_board *board = mr_memfd_page_if_holding(fd, 0, sizeof board->magic) != 0
                          ? mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                          : MAP_FAILED;
    if (board != MAP_FAILED && board->magic == MR_BOARD_MAGIC &&
        mr_memfd_page_if_holding(fd, 0, sizeof *board) == 0) {
        (void)munmap(board, sizeof *board);
        board = MAP_FAILED;
    }
    (void)close(fd);
    return board != MAP_FAILED ? board : NULL;
}

static bool ask(int proc, pid_t pid, mr_board *board, mr_vector *processes)
{
    top_process *process = calloc(1, sizeof *process);
    if (process == NULL || mr_vector_push(processes, process) != MOOR_OK) {
        free(process);
        (void)munmap(board, sizeof *board);
        cli_complain("out of memory");
        return false;
    }
    process->pid = pid;
    process->board = board;
    if (board->magic == MR_BOARD_MAGIC)
        process->request = mr_board_ask(board);
    else
        process->silence = "it has another version of Moorage, whose own command can read it";
    read_line(proc, pid, "comm", process->name, sizeof process->name);
    read_line(proc, pid, "cmdline", process->command, sizeof process->command);
    return true;
}

/* A process has a board for each copy of the library in it. */
static bool ask_boards(int proc, pid_t pid, mr_vector *processes)
{
    char path[32];
    struct stat folder;
    (void)snprintf(path, sizeof path, "/proc/%d/task", pid);
    /* The kernel would let root read everybody's. */
    DIR *threads = stat(path, &folder) == 0 && folder.st_uid == geteuid() ? opendir(path) : NULL;
    if (threads == NULL)
        return true;
    bool well = true;
    for (int thread; well && (thread = next_id(threads)) != 0;) {
        char name[17];
        read_line(dirfd(threads), thread, "comm", name, sizeof name);
        if (strncmp(name, MR_BOARD_THREAD, strlen(MR_BOARD_THREAD)) != 0)
            continue;
        mr_board *board = open_board(dirfd(threads), thread, name + strlen(MR_BOARD_THREAD));
        well = board == NULL || ask(proc, pid, board, processes);
    }
    (void)closedir(threads);
    return well;
}

static void clean(char *text, size_t room)
{
    text[room - 1] = '\0';
    trace_clean_text(text, strlen(text));
}

/* Adds the answer on the board of `asked` to the table of `process`. */
static void collect(const top_process *asked, uint64_t deadline, top_process *process)
{
    static mr_top_table answer;
    if (asked->silence != NULL) {
        process->silence = asked->silence;
        return;
    }
    if (!mr_board_read(asked->board, asked->request, deadline, &answer)) {
        process->silence = "it does not answer; it may be stopped, or under a debugger";
        return;
    }
    process->table.omitted += answer.omitted;
    for (mr_top_row *row = answer.rows; row != answer.rows + answer.count; row++) {
        clean(row->backend, sizeof row->backend);
        clean(row->name, sizeof row->name);
        if (row->kind < MR_KINDS && row->group < MR_TOP_GROUPS)
            mr_top_add(&process->table, row);
    }
    qsort(process->table.rows, process->table.count, sizeof(mr_top_row), mr_top_compare);
}

static void collect_all(mr_vector *processes)
{
    uint64_t deadline = mr_clock_ms() + PATIENCE_MS;
    size_t kept = 0;
    for (size_t i = 0; i < processes->count; i++) {
        top_process *asked = processes->items[i];
        top_process *previous = kept != 0 ? processes->items[kept - 1] : NULL;
        bool same = previous != NULL && previous->pid == asked->pid;
        collect(asked, deadline, same ? previous : asked);
        (void)munmap(asked->board, sizeof *asked->board);
        if (same)
            free(asked);
        else
            processes->items[kept++] = asked;
    }
    processes->count = kept;
}

static bool is_among(pid_t pid, const pid_t *wanted, size_t count)
{
    while (count != 0 && wanted[count - 1] != pid)
        count--;
    return count != 0;
}

bool top_survey(const pid_t *wanted, size_t count, mr_vector *processes)
{
    DIR *proc = opendir("/proc");
    if (proc == NULL) {
        cli_complain("cannot read /proc: %s", strerror(errno));
        return false;
    }
    bool well = true;
    for (pid_t pid; well && (pid = next_id(proc)) != 0;) {
        if (count == 0 || is_among(pid, wanted, count))
            well = ask_boards(dirfd(proc), pid, processes);
    }
    (void)closedir(proc);
    collect_all(processes);
    return well;
}

void top_forget(mr_vector *processes)
{
    for (size_t i = 0; i < processes->count; i++)
        free(processes->items[i]);
    mr_vector_destroy(processes);
}
