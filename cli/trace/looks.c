#include "trace/looks.h"

#include "base/util.h"

#include <string.h>

const char *trace_look_of_bytes(const unsigned char *head, size_t size)
{
    static const char tar[] =
        "it is a tar archive; unpack it with `tar xf` and give the trace inside";
#define MARK(offset, text) offset, text, sizeof(text) - 1
    static const struct {
        size_t offset;
        const char *mark;
        size_t size;
        const char *why;
    } others[] = {
        {MARK(0, "PK\3\4"),
         "it is a zip archive, such as a workbook or what torch.save writes; give "
         "a CSV file, or the pickle from torch.cuda.memory._dump_snapshot"},
        {MARK(0, "\x28\xb5\x2f\xfd"),
         "it is packed with zstd; pipe it through `zstd -dc` and give -"},
        {MARK(0, "\xfd\x37zXZ"), "it is packed with xz; pipe it through `xz -dc` and give -"},
        {MARK(4, "1AY&SY"), "it is packed with bzip2; pipe it through `bzip2 -dc` and give -"},
        {MARK(0, "\x04\x22\x4d\x18"),
         "it is packed with lz4; pipe it through `lz4 -dc` and give -"},
        {MARK(0, "7z\xbc\xaf\x27\x1c"), "it is a 7z archive; unpack it and give the trace inside"},
        {MARK(0, "Rar!\x1a\x07"), "it is a RAR archive; unpack it and give the trace inside"},
        {MARK(257, "ustar\0"), tar},
        {MARK(257, "ustar  \0"), tar},
        {MARK(0, "\x1f\x8b"), "it is gzipped twice; pipe it through `gzip -dc` and give -"},
        {MARK(0, "\x89MOOR"), "it is a Moorage recording that was cut short, or copied as text"},
        {MARK(0, "(dp0\n"), "it is a pickle of protocol 0; write it with protocol 2 to 5"},
        {MARK(0, "}q\0"), "it is a pickle of protocol 1; write it with protocol 2 to 5"},
        {MARK(0, "\xd0\xcf\x11\xe0"), "it is an Office document; save the sheet as CSV"},
        {MARK(0, "SQLite format 3"), "it is an SQLite database, such as Nsight Systems exports"},
        {MARK(0, "\177ELF"), "it is a program, a library or a core dump"},
        {MARK(0, "\x89PNG"), "it is a picture"},
        {MARK(0, "\xff\xd8\xff"), "it is a picture"},
        {MARK(0, "%PDF-"), "it is a PDF document"},
        {MARK(0, "\x93NUMPY"), "it is a NumPy array"},
        {MARK(0, "PAR1\x15"), "it is a Parquet table; save it as CSV"},
        {MARK(4, "\0\0\0\0{\""), "it looks like a model's weights, in safetensors"},
    };
    for (size_t i = 0; i < MR_COUNT(others); i++) {
        if (size >= others[i].offset + others[i].size &&
            memcmp(head + others[i].offset, others[i].mark, others[i].size) == 0)
            return others[i].why;
    }
    return NULL;
}

const char *trace_look_of_text(const char *head)
{
    static const struct {
        const char *mark;
        const char *why;
    } others[] = {
        {"\"traceEvents\"", "it is a profiler's trace with other text before its JSON"},
        {"git-lfs.github.com/spec", "it is a pointer of Git LFS; `git lfs pull` gets the file"},
        {"PyTorch CUDA memory summary", "it is the table of torch.cuda.memory_summary"},
        {"Self CPU time total", "it is the profiler's table; export_chrome_trace writes its trace"},
        {"NVIDIA-SMI", "it is the output of nvidia-smi"},
        {"][Stream ", "it looks like RMM's debug log, and not that of its logging adaptor"},
        {"CUDA out of memory", "it looks like the output of a program that ran out of memory"},
    };
    head += strspn(head, " \t\r\n");
    if (*head == '<')
        return "it looks like a web page or XML";
    if (*head == '{' || (*head == '[' && strchr("[{\"", head[1 + strspn(head + 1, " \t\r\n")])))
        return "it looks like JSON, but not like a profiler's trace";
    for (size_t i = 0; i < MR_COUNT(others); i++) {
        if (strstr(head, others[i].mark) != NULL)
            return others[i].why;
    }
    size_t first = strcspn(head, "\r\n");
    return strcspn(head, ",;\t") < first ? "it looks like a table with other columns"
                                         : "it looks like plain text";
}
