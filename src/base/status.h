/* The thread's error message. The function that first detects a failure writes it, once. */
#ifndef MR_BASE_STATUS_H
#define MR_BASE_STATUS_H

#include <moorage/moorage.h>

#define MR_MESSAGE_SIZE 768

/* Arguments may point into the present message. */
void mr_set_message(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));

/* Sets the message and evaluates to `status`. A macro, so that analysers see the value. */
#define mr_fail(status, ...) (mr_set_message(__VA_ARGS__), (status))

/* Returns from the calling function if `call` fails. For use where nothing needs undoing. */
#define MR_TRY(call)                                                                               \
    do {                                                                                           \
        moor_status tried_ = (call);                                                               \
        if (tried_ != MOOR_OK)                                                                     \
            return tried_;                                                                         \
    } while (0)

/* For clean-ups that go on past a failure. */
static inline moor_status mr_first_failure(moor_status earlier, moor_status later)
{
    return earlier != MOOR_OK ? earlier : later;
}

#endif
