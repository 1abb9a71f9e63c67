#include "rdma/transport.h"

#include "base/bytes.h"
#include "base/status.h"
#include "base/system.h"
#include "base/util.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static int call_register(const mr_transport *transport, moor_registration *registration,
                         const mr_page_file *dmabuf)
{
    (void)dmabuf;
    return transport->options.register_memory(transport->options.user, registration);
}

static int call_deregister(const mr_transport *transport, const moor_registration *registration)
{
    return transport->options.deregister_memory(transport->options.user, registration);
}

moor_status mr_transport_open(mr_transport *transport, mr_backend *backend,
                              const moor_nic_options *options)
{
    bool callbacks = options->register_memory != NULL;
    *transport = (mr_transport){.options = *options, .backend = backend};
    if ((options->verbs != NULL) + (options->fabric != NULL) + callbacks != 1 ||
        callbacks != (options->deregister_memory != NULL))
        return mr_fail(MOOR_ERR_INVALID, "a NIC needs exactly one of a protection domain, a "
                                         "libfabric domain and a pair of callbacks");
    if (options->fabric != NULL)
        return mr_fabric_open(transport);
    if (options->fabric_info != NULL || options->fabric_endpoint != NULL)
        return mr_fail(MOOR_ERR_INVALID, "fabric_info and fabric_endpoint need a libfabric domain");
    if (options->verbs != NULL)
        return mr_verbs_open(transport);
    transport->call = "the NIC's register_memory";
    transport->enter = call_register;
    transport->leave = call_deregister;
    return MOOR_OK;
}

bool mr_transport_on_device(const mr_transport *transport, moor_kind kind)
{
    return mr_kind_on_device(kind) && strcmp(transport->backend->ops->name, "host") != 0;
}

bool mr_transport_is_mapped(const mr_transport *transport, const moor_registration *wanted)
{
    mr_backend *backend = transport->backend;
    mr_pointer_props props;
    return backend->ops->pointer_props(backend, (uintptr_t)wanted->base, &props) == MOOR_OK &&
           props.type == MR_MEMORY_DEVICE && !props.ipc;
}

/* A dma-buf has whole pages, and may not reach beyond its allocation. */
static bool export_dmabuf(mr_backend *backend, const moor_registration *registration,
                          mr_page_file *file)
{
    uintptr_t base = (uintptr_t)registration->base;
    uintptr_t from = mr_align_down(base, mr_system_page());
    size_t size = mr_align_up(base + registration->size, mr_system_page()) - from;
    mr_pointer_props props;
    if (size != registration->size && (backend->ops->pointer_props(backend, base, &props) != 0 ||
                                       from < props.base || from + size > props.base + props.size))
        return false;
    if (backend->ops->dmabuf_export(backend, registration->device, from, size, file) != MOOR_OK)
        return false;
    file->offset += base - from;
    return true;
}

static bool is_shortage(int code)
{
    return code == ENOMEM || code == EAGAIN || code == ENOSPC;
}

static int enter_by_dmabuf(const mr_transport *transport, moor_registration *registration)
{
    mr_page_file file;
    if (!transport->takes_dmabuf || !export_dmabuf(transport->backend, registration, &file))
        return EOPNOTSUPP;
    int code = transport->enter(transport, registration, &file);
    (void)close(file.fd);
    return code;
}

/* NVIDIA's peer memory refuses a range that passes the end of one physical allocation. */
static const char *advice_for_device(const mr_transport *transport, const moor_registration *wanted)
{
    if (mr_transport_is_mapped(transport, wanted))
        return "; the NIC needs dma-buf or the vendor's peer memory module, which takes no range "
               "across a paged pool's pages: for that, use a segmented or fixed pool";
    return "; the NIC needs dma-buf or the vendor's peer memory module";
}

static moor_status failure(const mr_transport *transport, const moor_registration *wanted, int code)
{
    char text[64];
    bool device = mr_transport_on_device(transport, wanted->kind);
    /* The kernel refuses all pinning with EPERM while the memlock limit is 0. */
    bool shortage = is_shortage(code) || (code == EPERM && !device);
    const char *advice = device && !shortage && transport->enter != call_register
                             ? advice_for_device(transport, wanted)
                             : "";
    return mr_fail(shortage ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_DRIVER,
                   "%s failed for %s of %s memory at %p with errno %d (%s)%s", transport->call,
                   MR_BYTES(wanted->size), mr_kind_name(wanted->kind), wanted->base, code,
                   strerror_r(code, text, sizeof text), advice);
}

moor_status mr_transport_register(const mr_transport *transport, moor_registration *registration)
{
    bool device = mr_transport_on_device(transport, registration->kind);
    if (device && transport->check_device != NULL)
        MR_TRY(transport->check_device(transport, registration));
    registration->struct_size = sizeof *registration;
    registration->remote_address = (uintptr_t)registration->base;
    int first = device ? enter_by_dmabuf(transport, registration) : EOPNOTSUPP;
    if (first == 0)
        return MOOR_OK;
    moor_status status = transport->check_address != NULL
                             ? transport->check_address(transport, registration)
                             : MOOR_OK;
    int code = status == MOOR_OK ? transport->enter(transport, registration, NULL) : 0;
    if (code != 0)
        status = failure(transport, registration, code);
    /* A shortage through dma-buf still counts if peer memory then fails for being absent. */
    return status != MOOR_OK && is_shortage(first) ? failure(transport, registration, first)
                                                   : status;
}

moor_status mr_transport_deregister(const mr_transport *transport,
                                    const moor_registration *registration)
{
    int code = transport->leave(transport, registration);
    if (code != 0)
        return mr_fail(MOOR_ERR_DRIVER, "the NIC failed to deregister %s at %p with errno %d",
                       MR_BYTES(registration->size), registration->base, code);
    return MOOR_OK;
}
