/* RDMA NICs, and what registering memory with them needs. */
#include "doctor/checks.h"

#include "base/bytes.h"
#include "base/system.h"
#include "rdma/monitor.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NICS "/sys/class/infiniband"

typedef struct nic {
    doctor_output *output;
    const char *name;
} nic;

static void show_port(void *user, const char *path, const char *name)
{
    const nic *owner = user;
    doctor_finding finding = {.topic = "rdma"};
    doctor_line state = doctor_read(path, "state", "");
    if (strstr(state.text, "ACTIVE") == NULL) {
        finding.status = DOCTOR_NOTE;
        finding.meaning = "Memory can be registered, but this port moves none.";
        finding.fix = "rdma link  # check the cable, the interface and any subnet manager";
    }
    doctor_report(owner->output, &finding, "%s port %s: %s, %s, %s", owner->name, name,
                  doctor_read(path, "link_layer", "").text, doctor_read(path, "rate", "").text,
                  state.text + strspn(state.text, "0123456789: "));
}

static void show_nic(void *output, const char *path, const char *name)
{
    char ports[MR_PATH_SIZE];
    (void)snprintf(ports, sizeof ports, "%s/ports", path);
    (void)doctor_list(ports, show_port, &(nic){output, name});
}

static void check_library(doctor_output *output, const char *name, doctor_status without,
                          const char *fix)
{
    /* It stays loaded, since its providers register exit handlers. */
    if (dlopen(name, RTLD_LAZY | RTLD_LOCAL) != NULL)
        doctor_report(output, &(doctor_finding){.topic = "rdma"}, "%s is installed", name);
    else
        doctor_report(output,
                      &(doctor_finding){.topic = "rdma",
                                        .status = without,
                                        .meaning = "Moorage cannot register memory through it.",
                                        .fix = fix},
                      "%s cannot be loaded", name);
}

static void check_memlock(doctor_output *output)
{
    size_t limit = doctor_memlock();
    doctor_finding finding = {
        .topic = "rdma",
        .status = DOCTOR_WARNING,
        .meaning = "Registered memory counts against it, and registering more fails.",
        .fix = DOCTOR_LIFT_MEMLOCK,
        .numbers = {{"limit_bytes", limit}}};
    if (limit != SIZE_MAX)
        doctor_report(output, &finding, "a memlock limit of %s", MR_BYTES(limit));
}

/* Linux lets NICs register one from 5.12. */
static bool kernel_takes_dmabuf(void)
{
    char *rest;
    doctor_line release = doctor_read("/proc/sys/kernel", "osrelease", "");
    long major = strtol(release.text, &rest, 10);
    return major > 5 || (major == 5 && *rest == '.' && strtol(rest + 1, NULL, 10) >= 12);
}

static void check_device_memory(doctor_output *output, const doctor_devices *devices)
{
    doctor_finding finding = {.topic = "rdma",
                              .meaning = "NICs that support it can reach device memory."};
    /* Every vendor's module announces itself there, on kernels that keep the list. */
    bool peer_memory = doctor_list("/sys/kernel/mm/memory_peers", NULL, NULL) != 0 ||
                       doctor_list("/sys/module/nvidia_peermem", NULL, NULL) != 0 ||
                       doctor_list("/sys/module/nv_peer_mem", NULL, NULL) != 0;
    bool dmabuf = devices->export_dmabuf && kernel_takes_dmabuf();
    if (dmabuf || peer_memory) {
        doctor_report(output, &finding, "device memory: by %s%s%s", dmabuf ? "dma-buf" : "",
                      dmabuf && peer_memory ? ", or " : "",
                      peer_memory ? "the peer-memory module" : "");
        return;
    }
    finding.status = DOCTOR_WARNING;
    finding.meaning = "Registering device memory is likely to fail. Host memory needs neither.";
    finding.fix = devices->peer_memory_fix;
    doctor_report(output, &finding, "device memory: no peer-memory module is seen, and %s",
                  devices->export_dmabuf ? "dma-buf needs Linux 5.12"
                                         : "the driver exports no dma-buf");
}

static void check_userfaultfd(doctor_output *output)
{
    /* Asking for user-mode faults alone needs no privilege, but older kernels refuse the flag. */
    long descriptor = syscall(SYS_userfaultfd, O_CLOEXEC | MR_USER_MODE_ONLY);
    if (descriptor < 0)
        descriptor = syscall(SYS_userfaultfd, O_CLOEXEC);
    doctor_finding finding = {.topic = "rdma", .meaning = "MOOR_NIC_WATCH_FOREIGN works."};
    if (descriptor >= 0) {
        (void)close((int)descriptor);
    } else {
        finding.status = DOCTOR_NOTE;
        finding.meaning = "MOOR_NIC_WATCH_FOREIGN is refused. Nothing else needs it.";
        finding.fix = "sudo sysctl vm.unprivileged_userfaultfd=1  # in a container, allow it in "
                      "the seccomp profile";
    }
    doctor_report(output, &finding, "userfaultfd is %s", descriptor >= 0 ? "allowed" : "denied");
}

void doctor_check_rdma(doctor_output *output, const doctor_devices *devices)
{
    static const doctor_files files = {
        {"/dev/infiniband/uverbs*"},
        "sudo modprobe ib_uverbs  # or docker run --device /dev/infiniband ..."};
    size_t nics = doctor_list(NICS, NULL, NULL);
    doctor_report(output,
                  &(doctor_finding){
                      .topic = "rdma",
                      .meaning = nics == 0 ? "Only RDMA pools and registrations need one." : NULL,
                      .numbers = {{"cards", nics}}},
                  "%zu NIC%s", nics, nics == 1 ? "" : "s");
    if (nics == 0)
        return;
    (void)doctor_list(NICS, show_nic, output);
    doctor_check_files(output, "rdma", &files);
    check_library(output, "libibverbs.so.1", DOCTOR_WARNING,
                  "sudo apt install libibverbs1 ibverbs-providers");
    check_library(output, "libfabric.so.1", DOCTOR_NOTE, "sudo apt install libfabric1");
    check_memlock(output);
    if (devices->present)
        check_device_memory(output, devices);
    check_userfaultfd(output);
}
