/* The model as a module. A program that links the model leaves this file out. */
#include "backend/sim_module.h"
#include "base/status.h"
#include "base/util.h"

#include <stdarg.h>
#include <stdio.h>

static mr_message_setter *library_set_message; /* uses MR_LOAD and MR_STORE */

/* In place of base/status.c, whose message no caller could read. */
void mr_set_message(const char *format, ...)
{
    char text[MR_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    MR_LOAD(library_set_message)("%s", text);
}

moor_status mr_sim_module_open(mr_message_setter *set_message, mr_backend **backend)
{
    MR_STORE(library_set_message, set_message);
    return mr_sim_backend_open(backend);
}
