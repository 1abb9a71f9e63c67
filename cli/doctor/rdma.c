/* RDMA cards, and what registering memory with them needs. */
#include "doctor/checks.h"

#include "base/bytes.h"
#include "base/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CARDS "/sys/class/infiniband"

typedef struct rdma_card {
    doctor_chart *chart;
    const char *name;
} rdma_card;

static void show_port(void *user, const char *path, const char *name)
{
    const rdma_card *card = user;
    doctor_finding finding = {.topic = "rdma"};
    doctor_line state = doctor_read(path, "state", "");
    if (strstr(state.text, "ACTIVE") == NULL) {
        finding.status = DOCTOR_NOTE;
        finding.meaning = "Memory can be registered, but this port moves none.";
        finding.fix = "rdma link  # check the cable, the interface and any subnet manager";
    }
    doctor_say(card->chart, &finding, "%s port %s: %s, %s, %s", card->name, name,
               doctor_read(path, "link_layer", "").text, doctor_read(path, "rate", "").text,
               state.text + strspn(state.text, "0123456789: "));
}

static void show_rdma_card(void *chart, const char *path, const char *name)
{
    char ports[MR_PATH_SIZE];
    (void)snprintf(ports, sizeof ports, "%s/ports", path);
    (void)doctor_list(ports, show_port, &(rdma_card){chart, name});
}

static void check_library(doctor_chart *chart, const char *name, doctor_status without,
                          const char *fix)
{
    /* It stays loaded, since its providers register exit handlers. */
    if (dlopen(name, RTLD_LAZY | RTLD_LOCAL) != NULL)
        doctor_say(chart, &(doctor_finding){.topic = "rdma"}, "%s is installed", name);
    else
        doctor_say(chart,
                   &(doctor_finding){.topic = "rdma",
                                     .status = without,
                                     .meaning = "Moorage cannot register memory through it.",
                                     .fix = fix},
                   "%s cannot be loaded", name);
}

static void check_memlock(doctor_chart *chart)
{
    size_t limit = doctor_memlock();
    doctor_finding finding = {
        .topic = "rdma",
        .status = DOCTOR_WARNING,
        .meaning = "Registered memory counts against it, and registering more fails.",
        .fix = DOCTOR_LIFT_MEMLOCK,
        .facts = {{"limit_bytes", limit}}};
    if (limit != SIZE_MAX)
        doctor_say(chart, &finding, "a memlock limit of %s", MR_BYTES(limit));
}

/* Linux lets cards register one from 5.12. */
static bool kernel_takes_dmabuf(void)
{
    char *rest;
    doctor_line release = doctor_read("/proc/sys/kernel", "osrelease", "");
    long major = strtol(release.text, &rest, 10);
    return major > 5 || (major == 5 && *rest == '.' && strtol(rest + 1, NULL, 10) >= 12);
}

static void check_device_memory(doctor_chart *chart, const doctor_devices *devices)
{
    doctor_finding finding = {.topic = "rdma",
                              .meaning = "Cards that support it can reach device memory."};
    /* Every vendor's module announces itself there, on kernels that keep the list. */
    bool peer_memory = doctor_list("/sys/kernel/mm/memory_peers", NULL, NULL) != 0 ||
                       doctor_list("/sys/module/nvidia_peermem", NULL, NULL) != 0 ||
                       doctor_list("/sys/module/nv_peer_mem", NULL, NULL) != 0;
    bool dmabuf = devices->export_dmabuf && kernel_takes_dmabuf();
    if (dmabuf || peer_memory) {
        doctor_say(chart, &finding, "device memory: by %s%s%s", dmabuf ? "dma-buf" : "",
                   dmabuf && peer_memory ? ", or " : "",
                   peer_memory ? "the peer-memory module" : "");
        return;
    }
    finding.status = DOCTOR_WARNING;
    finding.meaning = "Registering device memory is likely to fail. Host memory needs neither.";
    finding.fix = devices->peer_memory_fix;
    doctor_say(chart, &finding, "device memory: no peer-memory module is seen, and %s",
               devices->export_dmabuf ? "dma-buf needs Linux 5.12"
                                      : "the driver exports no dma-buf");
}

static void check_userfaultfd(doctor_chart *chart)
{
    /* Asking for user-mode faults alone needs no privilege, but older kernels refuse the flag. */
    long descriptor = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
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
    doctor_say(chart, &finding, "userfaultfd is %s", descriptor >= 0 ? "allowed" : "denied");
}

void doctor_check_rdma(doctor_chart *chart, const doctor_devices *devices)
{
    static const doctor_files files = {
        {"/dev/infiniband/uverbs*"},
        "sudo modprobe ib_uverbs  # or docker run --device /dev/infiniband ..."};
    size_t cards = doctor_list(CARDS, NULL, NULL);
    doctor_say(chart,
               &(doctor_finding){
                   .topic = "rdma",
                   .meaning = cards == 0 ? "Only RDMA pools and registrations need one." : NULL,
                   .facts = {{"cards", cards}}},
               "%zu card%s", cards, cards == 1 ? "" : "s");
    if (cards == 0)
        return;
    (void)doctor_list(CARDS, show_rdma_card, chart);
    doctor_check_files(chart, "rdma", &files);
    check_library(chart, "libibverbs.so.1", DOCTOR_WARNING,
                  "sudo apt install libibverbs1 ibverbs-providers");
    check_library(chart, "libfabric.so.1", DOCTOR_NOTE, "sudo apt install libfabric1");
    check_memlock(chart);
    if (devices->present)
        check_device_memory(chart, devices);
    check_userfaultfd(chart);
}
