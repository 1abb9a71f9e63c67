/* The inside that all stand-ins share. Every vendor's calls give a code that is 0 on success. */
#ifndef TESTS_SUPPORT_STAND_IN_FRAME_H
#define TESTS_SUPPORT_STAND_IN_FRAME_H

#include "sim/stand_in.h"
#include "support/stand_in.h"

/* ---- Each stand-in defines these ---- */

extern const stand_in_vendor stand_in_self;

/* The model's status as the vendor's code. */
unsigned stand_in_result(moor_status status);

/* ---- And gets these ---- */

extern MOOR_API stand_in_driver moorage_driver;

/* Rises with each attach. A thread's state that was made under another number is stale. */
extern unsigned stand_in_machine;

#define MODEL (moorage_driver.sim)

/* Calls the model's backend table; the second gives the result as the vendor would. */
#define MODEL_OP(op, ...) mr_sim_backend(MODEL)->ops->op(mr_sim_backend(MODEL), __VA_ARGS__)
#define FORWARD(op, ...) stand_in_result(MODEL_OP(op, __VA_ARGS__))

#define REQUIRE(call)                                                                              \
    do {                                                                                           \
        unsigned required_ = (call);                                                               \
        if (required_ != 0)                                                                        \
            return required_;                                                                      \
    } while (0)

/* Makes a model unless one is attached. */
moor_status stand_in_start(void);

/* Counts an entry into the library, and says whether that has not shut down. */
bool stand_in_count_call(void);

/* Counts a breach of the vendor's rules and gives `result`. */
unsigned stand_in_breach(unsigned result, const char *call, const char *text);

/* What this thread's query of an event stands for. Asking uses it up. */
unsigned stand_in_take_timeout(void);

/* For calls that find the direction of a copy from its addresses. */
mr_route stand_in_route(uintptr_t to, uintptr_t from);

/* Queues a batch that is not empty, and all on one route. */
unsigned stand_in_batch(int device, void *stream, void *const *to, void *const *from,
                        const size_t *sizes, size_t count);

/* An object whose destructor runs when the last reference goes, as graphs keep them. */
typedef struct stand_in_object stand_in_object;

/* NULL if there is no memory. */
stand_in_object *stand_in_object_create(void *pointer, void (*destroy)(void *),
                                        unsigned references);
void stand_in_object_release(stand_in_object *object, unsigned count);
/* Gives one more reference to the graph that `stream` is capturing. */
moor_status stand_in_object_give(stand_in_object *object, int device, void *stream);

#endif
