/* What passes between an exporter and an importer. Tickets and messages outlive releases: a change
 * to any of these layouts needs a new version. Both ends are on one machine, so numbers are native.
 *
 * A connection to a broker carries one request and one reply, each a single packet. So a broker
 * keeps no state for a client, and a client that reads nothing cannot make descriptors pile up. A
 * caller's socket carries the same replies unasked, each in a frame. */
#ifndef MR_SHARE_WIRE_H
#define MR_SHARE_WIRE_H

#include "backend/backend.h"

#include <moorage/share.h>

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    MR_WIRE_MAGIC = 0x524f4f4d, /* "MOOR" */
    MR_WIRE_VERSION = 3,
    /* Few, since they count against the descriptor limits of both applications for a moment. */
    MR_WIRE_PAGES = 16,
    MR_WIRE_FILES = MR_WIRE_PAGES + 1
};

/* Begins tickets, requests and replies of every version. */
typedef struct mr_wire_head {
    uint32_t magic;
    uint32_t version;
} mr_wire_head;
#define MR_WIRE_HEAD ((mr_wire_head){MR_WIRE_MAGIC, MR_WIRE_VERSION})

typedef struct mr_ticket {
    mr_wire_head head;
    uint64_t broker[2]; /* its socket's name, which any user can list */
    uint64_t secret[2]; /* this block's alone */
    uint64_t base;
    uint32_t depth;
    uint32_t process; /* only for messages: it may be of another PID namespace */
    uint64_t unused[5];
} mr_ticket;
_Static_assert(sizeof(mr_ticket) == sizeof(moor_ticket), "a ticket is plain bytes");

typedef struct mr_wire_request {
    mr_wire_head head;
    mr_ticket ticket;
    uint32_t first; /* of the block's pages */
    uint32_t most;  /* 0 begins an import, and gets its lock */
} mr_wire_request;

enum {
    MR_WAY_PAGES = 1,
    MR_WAY_IPC = 2,
    MR_WAY_FILE = 3 /* host memory, as one page of any size */
};

typedef struct mr_wire_layout {
    char backend[16];
    uint32_t way;
    uint32_t kind;
    uint64_t span;   /* of all the pages that the block touches, or of its allocation */
    uint64_t offset; /* of the block in that */
    uint64_t size;
    /* Only of pages: how many there are, and where the span lies in which of the exporter's spaces.
     */
    uint64_t pages;
    uint64_t address;
    uint64_t space;
} mr_wire_layout;

typedef struct mr_wire_reply {
    mr_wire_head head;
    uint32_t status; /* unless MOOR_OK, only the message follows */
    uint32_t count;  /* of pages, each with a descriptor beside the packet */
    uint32_t locked; /* 1 if the import's lock follows those; see track/import_lock.h */
    char message[252];
    mr_wire_layout layout;
    mr_ipc_handle handle;
    struct {
        uint64_t size;
        uint64_t offset;
    } pages[MR_WIRE_PAGES];
} mr_wire_reply;
_Static_assert(sizeof(mr_wire_request) == 112 && sizeof(mr_wire_reply) == 664, "no padding");

typedef struct mr_wire_frame {
    mr_wire_reply reply;
    uint64_t secret[2];
    uint32_t first; /* of the block's pages */
    uint32_t last;  /* 1 if no frame of this block follows */
    uint64_t files; /* mr_wire_files of its descriptors */
    uint64_t sum;   /* mr_wire_sum of all before it */
} mr_wire_frame;
_Static_assert(sizeof(mr_wire_frame) == 704, "no padding");

/* These tell what was damaged or mixed up on its way. They are no defence against the sender. */
uint64_t mr_wire_sum(const mr_wire_frame *frame);
uint64_t mr_wire_files(const int *fds, size_t count);

/* A reply with its descriptors. */
typedef struct mr_parcel {
    mr_wire_reply reply;
    size_t fd_count;
    int fds[MR_WIRE_FILES];
} mr_parcel;

/* Closes the descriptors. */
void mr_parcel_empty(mr_parcel *parcel);

/* Notes in the reply what came of filling it in. */
void mr_parcel_conclude(mr_parcel *parcel, moor_status status);

/* One sendmsg, with the parcel's descriptors unless it is NULL. Raises no SIGPIPE. */
ssize_t mr_wire_write(int socket, const void *bytes, size_t size, const mr_parcel *parcel,
                      int flags);

/* What came beside the bytes, and found no room. */
enum {
    MR_LOST_BYTES = 1,
    MR_LOST_SURPLUS = 2,    /* more descriptors than a parcel holds */
    MR_LOST_DESCRIPTORS = 4 /* the process has none left */
};

/* One recvmsg. Adds the descriptors to the parcel's, closes any further, and adds to `lost`. */
ssize_t mr_wire_read(int socket, void *bytes, size_t size, mr_parcel *parcel, int flags,
                     unsigned *lost);

/* The reply as one packet. Does not block. */
bool mr_parcel_send(int socket, const mr_parcel *parcel);

/* poll(), which stays awake at first if the cores are idle. Imports come in runs, and waking a core
 * for each question and answer would add a quarter to their time. */
int mr_wire_poll(struct pollfd *watched, size_t count, int timeout_ms);

/* Whether the socket became ready for `events`, or failed, before `deadline` on mr_clock_ms. */
bool mr_wire_await(int socket, short events, uint64_t deadline);

/* Checks a whole reply with its descriptors, and passes on the exporter's failure. */
moor_status mr_parcel_check(mr_parcel *parcel);

/* Say that the exporter made no sense, and that its descriptors found no room. */
moor_status mr_wire_malformed(void);
moor_status mr_wire_no_descriptor(void);

/* `what` names the thing that has this head. */
moor_status mr_wire_check(mr_wire_head head, const char *what);

/* Fills both words, never with zero. */
moor_status mr_wire_random(uint64_t words[2]);

/* One that never blocks, or -1. */
int mr_wire_socket(void);

/* In the abstract namespace, so that no file is left. Returns the length. */
socklen_t mr_wire_address(const uint64_t broker[2], struct sockaddr_un *address);

bool mr_wire_same_user(int socket);

/* Puts errno into words. */
moor_status mr_wire_failure(const char *call);

#endif
