/* The driver, its devices, and cards that Moorage does not use. */
#include "doctor/checks.h"

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/driver.h"
#include "base/bytes.h"
#include "pin/numa.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const struct vendor {
    unsigned long id;
    bool displays; /* whether its display controllers compute; Huawei's belong to a server's BMC */
    const char *name;
    const char *lack;
} vendors[] = {
    {0x10de, true, "NVIDIA", NULL},
    {0x1002, true, "AMD", "Not used: Moorage has no HIP backend."},
    {0x19e5, false, "Huawei", "Not used: Moorage has no Ascend backend."},
};

static void count_card(void *counts, const char *path, const char *name)
{
    enum {
        DISPLAY = 0x03,
        ACCELERATOR = 0x12
    };
    unsigned long vendor = strtoul(doctor_read(path, "vendor", "").text, NULL, 16);
    unsigned long type = strtoul(doctor_read(path, "class", "").text, NULL, 16) >> 16;
    (void)name;
    for (size_t i = 0; i < MR_COUNT(vendors); i++)
        ((size_t *)counts)[i] += vendor == vendors[i].id &&
                                 (type == ACCELERATOR || (type == DISPLAY && vendors[i].displays));
}

static size_t count_peers(mr_backend *backend, int device)
{
    size_t peers = 0;
    for (int owner = 0; owner < backend->device_count; owner++) {
        bool can = false;
        peers += owner != device &&
                 backend->ops->can_reach(backend, device, owner, &can) == MOOR_OK && can;
    }
    return peers;
}

/* By the driver's own calls, since the backend's device_open makes a context. */
static void check_device(doctor_chart *chart, mr_backend *backend, int device)
{
    mr_cuda_visit visit = mr_cuda_begin(backend);
    mr_cu_device handle = visit.cuda->handles[device];
    doctor_finding finding = {.topic = "device", .facts = {{"device", (uint64_t)device}}};
    size_t capacity = 0;
    int maps = 0;
    char bus[32] = "";
    MR_CUDA_DO(&visit, cuDeviceTotalMem_v2, &capacity, handle);
    MR_CUDA_DO(&visit, cuDeviceGetAttribute, &maps, MR_CU_HAS_MAPPING, handle);
    MR_CUDA_DO(&visit, cuDeviceGetPCIBusId, bus, sizeof bus - 1, handle);
    if (mr_cuda_leave(&visit) != MOOR_OK) {
        finding.status = DOCTOR_PROBLEM;
        finding.fix = "nvidia-smi -q  # shows the device's state";
        doctor_say(chart, &finding, "%d: %s", device, moor_error_message());
        return;
    }
    char folder[64];
    char place[32] = "";
    for (char *at = bus; *at != '\0'; at++)
        *at = (char)tolower((unsigned char)*at);
    (void)snprintf(folder, sizeof folder, "/proc/driver/nvidia/gpus/%s", bus);
    doctor_line model = doctor_read(folder, "information", "Model:");
    size_t peers = count_peers(backend, device);
    int node = backend->ops->device_node(backend, device);
    finding.facts[1] = (doctor_fact){"total_bytes", capacity};
    finding.facts[2] = (doctor_fact){"peers", peers};
    if (node >= 0) {
        finding.facts[3] = (doctor_fact){"node", (uint64_t)node};
        (void)snprintf(place, sizeof place, ", NUMA node %d", node);
    }
    if (!maps) {
        finding.status = DOCTOR_WARNING;
        finding.meaning = "It cannot map pages, so its pools are segmented, and hold more.";
    }
    doctor_say(chart, &finding, "%d: %s at %s, %s%s, reaches %zu of %d others", device,
               model.text[0] != '\0' ? model.text : "a GPU", bus, MR_BYTES(capacity), place, peers,
               backend->device_count - 1);
    if (node < 0 && !mr_numa_single())
        doctor_say(chart,
                   &(doctor_finding){
                       .topic = "numa",
                       .status = DOCTOR_WARNING,
                       .meaning = "Its pinned pools may lie far from it, and copy more slowly.",
                       .fix = "numactl --preferred=NODE COMMAND  # nvidia-smi topo -m has a guess"},
                   "the system does not say which node is nearest to device %d", device);
}

static const char *cure_for_driver(moor_status status, bool module)
{
    if (status == MOOR_ERR_NO_DRIVER && module)
        return "docker run --gpus all ...  # or add libcuda.so.1's folder to LD_LIBRARY_PATH";
    if (status == MOOR_ERR_NO_DRIVER || strstr(moor_error_message(), "12.0 or later") != NULL)
        return "sudo apt install nvidia-driver  # or your system's package, version 525 or later";
    if (getenv("CUDA_VISIBLE_DEVICES") != NULL && strstr(moor_error_message(), "NO_DEVICE") != NULL)
        return "unset CUDA_VISIBLE_DEVICES";
    return "nvidia-smi  # if that fails too, reboot after an upgrade, or reinstall the driver";
}

static void check_driver(doctor_chart *chart, const mr_settings *settings, size_t cards)
{
    doctor_line version = doctor_read("/sys/module/nvidia", "version", "");
    bool module = version.text[0] != '\0';
    bool demanded = settings->backend != NULL && strcmp(settings->backend, "cuda") == 0;
    doctor_finding finding = {.topic = "driver"};
    mr_backend *backend;
    moor_status status = mr_cuda_open(&backend);
    if (status == MOOR_OK) {
        finding.meaning = "Moorage uses its cuda backend.";
        finding.facts[0] = (doctor_fact){"devices", (uint64_t)backend->device_count};
    } else if (status == MOOR_ERR_NO_DRIVER && !demanded) {
        finding.status = module || cards != 0 ? DOCTOR_WARNING : DOCTOR_NOTE;
        finding.meaning = "Moorage uses plain RAM for a device; replay and report use a model.";
    } else {
        finding.status = DOCTOR_PROBLEM;
        finding.meaning = "moor_open fails.";
    }
    if (finding.status >= DOCTOR_WARNING)
        finding.fix = cure_for_driver(status, module);
    if (settings->backend != NULL && !demanded) {
        finding.status = DOCTOR_NOTE;
        finding.meaning = "Not used: MOORAGE_BACKEND names another backend.";
    }
    if (status != MOOR_OK) {
        doctor_say(chart, &finding, "%s%s%s%s", moor_error_message(),
                   cards != 0 ? "; there is an NVIDIA card" : "", module ? "; kernel module " : "",
                   version.text);
        return;
    }
    doctor_say(chart, &finding, "NVIDIA%s%s, with %d device%s", module ? " " : "", version.text,
               backend->device_count, backend->device_count == 1 ? "" : "s");
    for (int device = 0; device < backend->device_count; device++)
        check_device(chart, backend, device);
    backend->ops->close(backend);
}

void doctor_check_accelerators(doctor_chart *chart, const mr_settings *settings)
{
    size_t cards[MR_COUNT(vendors)] = {0};
    (void)doctor_list("/sys/bus/pci/devices", count_card, cards);
    check_driver(chart, settings, cards[0]);
    for (size_t i = 1; i < MR_COUNT(vendors); i++) {
        doctor_finding finding = {
            .topic = "device", .status = DOCTOR_NOTE, .meaning = vendors[i].lack};
        if (cards[i] != 0)
            doctor_say(chart, &finding, "%zu %s accelerator%s", cards[i], vendors[i].name,
                       cards[i] == 1 ? "" : "s");
    }
}

typedef struct rdma_card {
    doctor_chart *chart;
    const char *name;
} rdma_card;

static void show_port(void *user, const char *path, const char *name)
{
    const rdma_card *card = user;
    doctor_finding finding = {.topic = "rdma", .status = DOCTOR_NOTE};
    doctor_line state = doctor_read(path, "state", "");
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

void doctor_check_rdma(doctor_chart *chart)
{
    size_t cards = doctor_list("/sys/class/infiniband", show_rdma_card, chart);
    doctor_finding finding = {.topic = "rdma", .facts = {{"cards", cards}}};
    if (cards != 0) {
        finding.status = DOCTOR_NOTE;
        finding.meaning = "Not used: Moorage registers no memory with RDMA cards.";
    }
    doctor_say(chart, &finding, "%zu card%s", cards, cards == 1 ? "" : "s");
}
