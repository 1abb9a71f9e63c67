/* Counts memory for the library that calls the driver, as a client of Moorage's. */
#ifndef PRELOAD_CORE_CALLERS_H
#define PRELOAD_CORE_CALLERS_H

#include <moorage/client.h>

/* For use in a hook itself. */
#define PRE_CALLER __builtin_return_address(0)

/* The client for the code at `address`; NULL if there is no memory for one. */
moor_client *pre_caller_client(moor_context *context, const void *address);

/* While a block is being allocated, the address in its caller, from which `moorage run --report`
 * takes the stack. Otherwise NULL. */
extern _Thread_local const void *pre_caller_now;

/* The library's name, from that of such a client. NULL for any other client. */
const char *pre_caller_name(const char *client);

#endif
