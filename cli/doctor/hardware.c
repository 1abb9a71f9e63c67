/* Each vendor's driver, and its devices. */
#include "doctor/checks.h"

#include "backend/cuda/driver.h"
#include "base/bytes.h"
#include "pin/numa.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define WITHOUT_DEVICE "Moorage uses plain RAM for a device; replay and report use a model."

typedef struct vendor {
    const char *name;
    const char *backend;
    unsigned long pci;
    bool displays; /* whether its display controllers compute; Huawei's belong to a server's BMC */
    /* Where the kernel's part of the driver states its version. */
    const char *folder;
    const char *file;
    const char *key;
    const char *visible[5]; /* variables that hide devices */
    doctor_files files;
    /* Cures: with neither part of the driver, with only the kernel's, and with both. */
    const char *install;
    const char *find_library;
    const char *inspect;
    const char *peer_memory;
} vendor;

static const vendor vendors[] = {
    {.name = "NVIDIA",
     .backend = "cuda",
     .pci = 0x10de,
     .displays = true,
     .folder = "/sys/module/nvidia",
     .file = "version",
     .key = "",
     .visible = {"CUDA_VISIBLE_DEVICES"},
     /* The driver makes them when they are first wanted. */
     .files = {{"/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia[0-9]*"}, NULL},
     .install = "sudo apt install nvidia-driver  # or your system's package, version 525 or later",
     .find_library = "docker run --gpus all ...  # or add libcuda.so.1's folder to LD_LIBRARY_PATH",
     .inspect = "nvidia-smi  # if that fails too, reboot after an upgrade, or reinstall the driver",
     .peer_memory = "sudo modprobe nvidia-peermem  # or use the open kernel modules, for dma-buf"},
    {.name = "AMD",
     .backend = "hip",
     .pci = 0x1002,
     .displays = true,
     .folder = "/sys/module/amdgpu",
     .file = "version",
     .key = "",
     .visible = {"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES",
                 "GPU_DEVICE_ORDINAL"},
     .files = {{"/dev/kfd", "/dev/dri/renderD*"},
               "sudo modprobe amdgpu  # or docker run --device /dev/kfd --device /dev/dri ..."},
     .install = "sudo amdgpu-install --usecase=hip  # or your system's package with libamdhip64",
     .find_library = "export LD_LIBRARY_PATH=/opt/rocm/lib:$LD_LIBRARY_PATH  # once ROCm is there",
     .inspect = "rocminfo  # if that fails too, reboot after an upgrade, or reinstall ROCm",
     .peer_memory = "sudo amdgpu-install --usecase=dkms  # after the NIC's own driver"},
    {.name = "Huawei",
     .backend = "ascend",
     .pci = 0x19e5,
     .folder = "/usr/local/Ascend/driver",
     .file = "version.info",
     .key = "Version=",
     .visible = {"ASCEND_RT_VISIBLE_DEVICES"},
     .files = {{"/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc", "/dev/davinci[0-9]*"},
               "docker run --device /dev/davinci0 --device /dev/davinci_manager --device "
               "/dev/devmm_svm --device /dev/hisi_hdc ..."},
     .install = "sudo ./Ascend-hdk-*-npu-driver_*.run --full  # from Huawei, and then CANN",
     .find_library = "source /usr/local/Ascend/ascend-toolkit/set_env.sh  # once CANN is there",
     .inspect = "npu-smi info  # if that fails too, reinstall the driver"},
};

typedef struct pci_count {
    const vendor *maker;
    size_t devices;
} pci_count;

static void count_pci_device(void *user, const char *path, const char *name)
{
    enum {
        DISPLAY = 0x03,
        ACCELERATOR = 0x12
    };
    pci_count *found = user;
    unsigned long id = strtoul(doctor_read(path, "vendor", "").text, NULL, 16);
    unsigned long type = strtoul(doctor_read(path, "class", "").text, NULL, 16) >> 16;
    (void)name;
    found->devices += id == found->maker->pci &&
                      (type == ACCELERATOR || (type == DISPLAY && found->maker->displays));
}

/* ---- Devices ---- */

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

/* By the driver's own calls, since a backend's device_open makes a context. */
static bool describe_cuda(mr_backend *backend, int device, doctor_finding *finding, char *text,
                          size_t room)
{
    mr_cuda_scope scope = mr_cuda_begin(backend);
    mr_cu_device handle = scope.cuda->handles[device];
    size_t capacity = 0;
    int maps = 0;
    char bus[32] = "";
    char folder[64];
    MR_CUDA_DO(&scope, cuDeviceTotalMem_v2, &capacity, handle);
    MR_CUDA_DO(&scope, cuDeviceGetAttribute, &maps, MR_CU_HAS_MAPPING, handle);
    MR_CUDA_DO(&scope, cuDeviceGetPCIBusId, bus, sizeof bus - 1, handle);
    if (mr_cuda_leave(&scope) != MOOR_OK)
        return false;
    for (char *at = bus; *at != '\0'; at++)
        *at = (char)tolower((unsigned char)*at);
    (void)snprintf(folder, sizeof folder, "/proc/driver/nvidia/gpus/%s", bus);
    doctor_line model = doctor_read(folder, "information", "Model:");
    (void)snprintf(text, room, "%s at %s, %s", model.text[0] != '\0' ? model.text : "a GPU", bus,
                   MR_BYTES(capacity));
    finding->numbers[2] = (doctor_number){"total_bytes", capacity};
    if (!maps) {
        finding->status = DOCTOR_WARNING;
        finding->meaning = "It cannot map pages, so its pools are segmented, and hold more.";
    }
    return true;
}

static void check_device(doctor_output *output, const vendor *maker, mr_backend *backend,
                         int device)
{
    size_t peers = count_peers(backend, device);
    int node = backend->ops->device_node(backend, device);
    doctor_finding finding = {.topic = "device",
                              .numbers = {{"device", (uint64_t)device}, {"peers", peers}}};
    char model[256];
    char place[32] = "";
    (void)snprintf(model, sizeof model, "from %s", maker->name);
    if (strcmp(maker->backend, "cuda") == 0 &&
        !describe_cuda(backend, device, &finding, model, sizeof model)) {
        finding.status = DOCTOR_PROBLEM;
        finding.fix = "nvidia-smi -q  # shows the device's state";
        doctor_report(output, &finding, "%d: %s", device, moor_error_message());
        return;
    }
    if (node >= 0) {
        finding.numbers[finding.numbers[2].name != NULL ? 3 : 2] =
            (doctor_number){"node", (uint64_t)node};
        (void)snprintf(place, sizeof place, ", NUMA node %d", node);
    }
    doctor_report(output, &finding, "%d: %s%s, reaches %zu of %d others", device, model, place,
                  peers, backend->device_count - 1);
    if (node < 0 && !mr_numa_single())
        doctor_report(output,
                      &(doctor_finding){
                          .topic = "numa",
                          .status = DOCTOR_WARNING,
                          .meaning = "Its pinned pools may lie far from it, and copy more slowly.",
                          .fix = "numactl --preferred=NODE COMMAND  # lstopo may have a guess"},
                      "the system does not say which node is nearest to device %d", device);
}

/* ---- Drivers ---- */

/* What moor_open would do. */
typedef struct choice {
    const char *demanded; /* or NULL */
    const char *taken;    /* NULL if it fails */
} choice;

static bool is_named(const char *name, const char *backend)
{
    return name != NULL && strcmp(name, backend) == 0;
}

static void show_driver(doctor_output *output, const vendor *maker, const choice *chosen,
                        mr_backend *backend, doctor_devices *devices)
{
    char meaning[80];
    char version[64] = "";
    doctor_line kernel = doctor_read(maker->folder, maker->file, maker->key);
    bool used = is_named(chosen->taken, maker->backend);
    doctor_finding finding = {.topic = "driver",
                              .status = used ? DOCTOR_OK : DOCTOR_NOTE,
                              .meaning = meaning,
                              .numbers = {{"devices", (uint64_t)backend->device_count}}};
    (void)snprintf(meaning, sizeof meaning,
                   used ? "Moorage uses its %s backend."
                        : "Not used, unless MOORAGE_BACKEND is %s.",
                   maker->backend);
    if (backend->ops->driver_version(backend, version, sizeof version) != MOOR_OK)
        strcpy(version, "of unknown version");
    doctor_report(output, &finding, "%s%s%s, with %d device%s (%s %s)", maker->name,
                  kernel.text[0] != '\0' ? " " : "", kernel.text, backend->device_count,
                  backend->device_count == 1 ? "" : "s", maker->backend, version);
    if (used)
        *devices = (doctor_devices){
            .present = true, .export_dmabuf = true, .peer_memory_fix = maker->peer_memory};
    for (int device = 0; device < backend->device_count; device++) {
        check_device(output, maker, backend, device);
        if (used && (backend->shares[device] & MR_SHARES_ANY_DMABUF) == 0)
            devices->export_dmabuf = false;
    }
}

/* `text` is room for one that has to be put together. */
static const char *fix_for(const vendor *maker, moor_status status, bool kernel, doctor_line *text)
{
    if (status == MOOR_ERR_NO_DRIVER)
        return kernel ? maker->find_library : maker->install;
    if (strstr(moor_error_message(), " or later") != NULL)
        return maker->install;
    for (const char *const *name = maker->visible; *name != NULL; name++) {
        if (getenv(*name) != NULL) {
            (void)snprintf(text->text, sizeof text->text, "unset %s  # if it hides them all",
                           *name);
            return text->text;
        }
    }
    return maker->inspect;
}

/* Just after the backend has failed to open. False if nothing hints at this vendor. */
static bool show_failure(doctor_output *output, const vendor *maker, const choice *chosen,
                         moor_status status)
{
    pci_count found = {.maker = maker};
    doctor_line fix;
    doctor_line version = doctor_read(maker->folder, maker->file, maker->key);
    bool kernel = doctor_list(maker->folder, NULL, NULL) != 0;
    bool demanded = is_named(chosen->demanded, maker->backend);
    bool installed = status != MOOR_ERR_NO_DRIVER && status != MOOR_ERR_INVALID;
    (void)doctor_list("/sys/bus/pci/devices", count_pci_device, &found);
    if (!installed && !demanded && !kernel && found.devices == 0)
        return false;
    doctor_finding finding = {
        .topic = "driver",
        .status = DOCTOR_NOTE,
        .meaning = "Not used: Moorage takes another backend.",
        .fix = fix_for(maker, installed ? status : MOOR_ERR_NO_DRIVER, kernel, &fix)};
    if (demanded || (chosen->demanded == NULL && chosen->taken == NULL && installed)) {
        finding.status = DOCTOR_PROBLEM;
        finding.meaning = "moor_open fails.";
    } else if (chosen->demanded == NULL && is_named(chosen->taken, "host")) {
        finding.status = DOCTOR_WARNING;
        finding.meaning = WITHOUT_DEVICE;
    }
    doctor_report(output, &finding, "%s; %zu %s device%s%s%s", moor_error_message(), found.devices,
                  maker->name, found.devices == 1 ? "" : "s",
                  version.text[0] != '\0' ? "; kernel module " : "", version.text);
    doctor_check_files(output, "driver", &maker->files);
    return true;
}

doctor_devices doctor_check_accelerators(doctor_output *output, const mr_settings *settings)
{
    doctor_devices devices = {0};
    choice chosen = {.demanded = settings->backend};
    mr_backend *backend;
    bool any = false;
    if (mr_backend_open(chosen.demanded, &backend) == MOOR_OK) {
        chosen.taken = backend->ops->name;
        backend->ops->close(backend);
    }
    for (const vendor *maker = vendors; maker != vendors + MR_COUNT(vendors); maker++) {
        moor_status status = mr_backend_open(maker->backend, &backend);
        any |= status == MOOR_OK || show_failure(output, maker, &chosen, status);
        if (status == MOOR_OK) {
            show_driver(output, maker, &chosen, backend, &devices);
            backend->ops->close(backend);
        }
    }
    if (!any)
        doctor_report(
            output,
            &(doctor_finding){.topic = "driver", .status = DOCTOR_NOTE, .meaning = WITHOUT_DEVICE},
            "no driver or device of NVIDIA, AMD or Huawei");
    return devices;
}

bool doctor_is_vendors(const char *backend)
{
    for (size_t i = 0; i < MR_COUNT(vendors); i++) {
        if (is_named(backend, vendors[i].backend))
            return true;
    }
    return false;
}
