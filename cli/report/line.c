/* The innermost frames are PyTorch's own, and alike for all blocks. The first Python frame outside
 * it tells more. The backward pass runs on a thread with no such frame. */
#include "report/line.h"

#include "base/util.h"

#include <ctype.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool has_any(const char *frame, const char *const *marks)
{
    while (*marks != NULL && strstr(frame, *marks) == NULL)
        marks++;
    return *marks != NULL;
}

#define HAS_ANY(frame, ...) has_any(frame, (const char *const[]){__VA_ARGS__, NULL})

/* As "function (file:line)", where the file is a script with no extension, a notebook, or a name in
 * angle brackets such as an interactive shell gives. C++ has its own few of those. */
static bool is_python_by_form(const char *frame)
{
    static regex_t form;
    static bool compiled;
    compiled = compiled ||
               regcomp(&form, "^(<[a-z]+>|[^ :<(]+) \\((<.*|(.*/)?[^/.?]+|.*\\.ipynb):[0-9]+\\)$",
                       REG_EXTENDED | REG_NOSUB) == 0;
    return compiled &&
           !HAS_ANY(frame, "::", "<artificial>", "<unknown>", "<built-in>", "/include/") &&
           regexec(&form, frame, 0, NULL, 0) == 0;
}

static bool is_python(const char *frame)
{
    for (const char *at = frame; (at = strstr(at, ".py")) != NULL; at++) {
        if (!isalnum((unsigned char)at[3]) && at[3] != '_')
            return true;
    }
    return HAS_ANY(frame, "<stdin>", "<string>", "ipython-input") || is_python_by_form(frame);
}

static bool is_standard_library(const char *frame)
{
    /* Unix's folder, and those of Windows; then what may not follow each. */
    static const char *const folders[][3] = {
        {"/lib(64)?/python[0-9.]+t?/", "site-", "dist-"},
        {"(python[-.]?[0-9][^/]*|(conda|forge)[0-9]*|/envs/[^/]+)/lib/", "site-", "python"},
    };
    static regex_t patterns[MR_COUNT(folders)];
    static size_t compiled;
    while (compiled < MR_COUNT(folders) &&
           regcomp(&patterns[compiled], folders[compiled][0], REG_EXTENDED | REG_ICASE) == 0)
        compiled++;
    for (size_t i = 0; i < compiled && strcasestr(frame, "/lib") != NULL; i++) {
        regmatch_t match;
        if (regexec(&patterns[i], frame, 1, &match, 0) == 0 &&
            strncasecmp(frame + match.rm_eo, folders[i][1], strlen(folders[i][1])) != 0 &&
            strncasecmp(frame + match.rm_eo, folders[i][2], strlen(folders[i][2])) != 0)
            return true;
    }
    return false;
}

/* A folder of the user's may be named torch too, so that counts only if none is installed. */
static bool is_users(const char *frame, bool torch_installed)
{
    return !HAS_ANY(frame, "-packages/torch/", "/torch/csrc/", "-packages/cupy/",
                    "-packages/numba/", "/moorage/_", "/moorage/cupy.py", "/moorage/numba.py",
                    "(<frozen ", "(<eval_with_key>") &&
           (torch_installed || !HAS_ANY(frame, "(torch/", "/torch/")) &&
           strncmp(frame, "c10::", 5) != 0 && strncmp(frame, "at::detail::", 12) != 0 &&
           !is_standard_library(frame);
}

/* `frames` are NUL-terminated, up to `end`. */
static const char *first_frame(const char *frames, const char *end, bool python, bool users,
                               bool torch_installed)
{
    for (const char *frame = frames; frame < end; frame += strlen(frame) + 1) {
        if ((!python || is_python(frame)) && (!users || is_users(frame, torch_installed)))
            return frame;
    }
    return NULL;
}

static char *name_backward_pass(const char *stack)
{
    static const char mark[] = "autograd::generated::";
    char *name;
    for (const char *node = stack; (node = strstr(node, mark)) != NULL;) {
        node += strlen(mark);
        int length = 0;
        while (isalnum((unsigned char)node[length]) || node[length] == '_')
            length++;
        if (length != 0 && strncmp(node + length, "::apply", 7) == 0)
            return asprintf(&name, "backward pass: %.*s", length, node) >= 0 ? name : NULL;
    }
    return strdup("backward pass");
}

char *line_of_stack(const char *stack)
{
    char *frames = strdup(stack);
    if (frames == NULL)
        return NULL;
    char *end = frames + strlen(frames);
    for (char *at = frames; (at = strchr(at, '\\')) != NULL;)
        *at = '/';
    bool installed = strstr(frames, "-packages/torch/") != NULL;
    for (char *at = frames; (at = strchr(at, '\n')) != NULL;)
        *at++ = '\0';

    const char *best = first_frame(frames, end, true, true, installed);
    bool backward = best == NULL && HAS_ANY(stack, "autograd::Engine::", "thread pt_autograd");
    best = best != NULL ? best : first_frame(frames, end, true, false, installed);
    best = best != NULL ? best : first_frame(frames, end, false, true, installed);
    best = best != NULL ? best : frames;
    char *line =
        backward ? name_backward_pass(stack) : strndup(stack + (best - frames), strlen(best));
    free(frames);
    return line;
}
