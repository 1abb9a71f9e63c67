/* A plug-in that contains the static library. The call makes the linker take it in. */
#include <moorage/moorage.h>

MOOR_API moor_status plug_in_open(moor_context **context);

moor_status plug_in_open(moor_context **context)
{
    return moor_open(NULL, context);
}
