#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[MR_MESSAGE_SIZE];

void mr_set_message(const char *format, ...)
{
    char text[MR_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(message, text, strlen(text) + 1);
}

const char *moor_error_message(void)
{
    return message;
}

const char *moor_status_name(moor_status status)
{
#define NAME(code)                                                                                 \
    case code:                                                                                     \
        return #code
    switch (status) {
        NAME(MOOR_OK);
        NAME(MOOR_ERR_INVALID);
        NAME(MOOR_ERR_OUT_OF_MEMORY);
        NAME(MOOR_ERR_BAD_DEVICE);
        NAME(MOOR_ERR_BAD_ALIGNMENT);
        NAME(MOOR_ERR_TOO_LARGE);
        NAME(MOOR_ERR_UNKNOWN_POINTER);
        NAME(MOOR_ERR_INTERIOR_POINTER);
        NAME(MOOR_ERR_DOUBLE_FREE);
        NAME(MOOR_ERR_OUT_OF_RANGE);
        NAME(MOOR_ERR_OVERLAP);
        NAME(MOOR_ERR_WRONG_ORIGIN);
        NAME(MOOR_ERR_ADDRESS_TAKEN);
        NAME(MOOR_ERR_BUSY);
        NAME(MOOR_ERR_NOT_PEER);
        NAME(MOOR_ERR_UNSUPPORTED);
        NAME(MOOR_ERR_NO_DRIVER);
        NAME(MOOR_ERR_DRIVER);
        NAME(MOOR_ERR_CANCELLED);
        NAME(MOOR_ERR_FORKED);
        NAME(MOOR_ERR_OVERRUN);
        NAME(MOOR_ERR_DISCONNECTED);
    case MOOR_STATUS_FORCE_32_BITS:
        break;
    }
#undef NAME
    return "unknown status";
}
