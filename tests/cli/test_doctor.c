/* The doctor on faked /proc and /sys trees. With MOORAGE_TEST_BACKEND=cuda the driver is the
 * stand-in; otherwise it is whatever the machine has. */
#include "cli/scratch.h"
#include "support/rig.h"

#include "backend/stand_in/controls.h"
#include "base/system.h"
#include "base/util.h"
#include "doctor/checks.h"

#include <ftw.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define HUGE "/sys/kernel/mm/transparent_hugepage/"
#define NODES "/sys/devices/system/node/"
#define PORT "/sys/class/infiniband/mlx5_0/ports/1/"
#define PCI "/sys/bus/pci/devices/"
#define MEMINFO "MemTotal: 67108864 kB\nMemAvailable: 33554432 kB\nHugepagesize: 2048 kB\n"

static char root[64];
static char *said;
static doctor_output output;
static const doctor_devices *posed; /* if set, only RDMA is examined, beside these */

static void put(const char *name, const char *text)
{
    char path[256];
    (void)snprintf(path, sizeof path, "%s%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')) != NULL;) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static int set_up(void **state)
{
    (void)state;
    strcpy(root, "/tmp/moorage-doctor-XXXXXX");
    assert_non_null(mkdtemp(root));
    mr_system_root = root;
    posed = NULL;
    (void)unsetenv("MOORAGE_BACKEND");
    (void)unsetenv("MOORAGE_HUGE_PAGES");
    (void)unsetenv("MOORAGE_LIMIT");
    put("/proc/meminfo", MEMINFO);
    put(HUGE "enabled", "always [madvise] never\n");
    return 0;
}

static int remove_entry(const char *path, const struct stat *props, int type, struct FTW *walk)
{
    (void)props;
    (void)type;
    (void)walk;
    return remove(path);
}

static int tear_down(void **state)
{
    (void)state;
    free(said);
    said = NULL;
    return nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void examine_as(bool json)
{
    size_t size;
    free(said);
    output = (doctor_output){.out = open_memstream(&said, &size), .json = json};
    assert_non_null(output.out);
    if (posed != NULL)
        doctor_check_rdma(&output, posed);
    else
        doctor_check_all(&output);
    assert_int_equal(fclose(output.out), 0);
}

/* Expects a finding that begins with `found`, and has `part` somewhere. */
static void expect(const char *topic, const char *status, const char *found, const char *part)
{
    char text[1024];
    examine_as(true);
    (void)snprintf(text, sizeof text, "{\"topic\": \"%s\", \"status\": \"%s\", \"found\": \"%s",
                   topic, status, found);
    assert_contains(said, text);
    const char *line = strstr(said, text);
    (void)snprintf(text, sizeof text, "%.*s", (int)strcspn(line, "\n"), line);
    assert_contains(text, part);
}

#define TEST(name) static void name(__attribute__((unused)) void **state)

TEST(ram_is_measured)
{
    expect("ram", "ok", "32.00 GiB available of 64.00 GiB", "\"free_bytes\": 34359738368");
    put("/proc/meminfo", "MemTotal: 67108864 kB\nMemAvailable: 1024 kB\n");
    expect("ram", "warning", "1.00 MiB available", "ps -eo");
    put("/proc/meminfo", "");
    expect("ram", "warning", "/proc/meminfo does not say", "mount");
}

TEST(transparent_huge_pages_come_with_their_switch)
{
    expect("huge_pages", "ok", "transparent: madvise", "\"fix\": null");
    put(HUGE "enabled", "always madvise [never]\n");
    expect("huge_pages", "warning", "transparent: never",
           "echo madvise | sudo tee " HUGE "enabled");
    examine_as(false);
    assert_contains(said, "warning  huge_pages  transparent: never\n");
    assert_contains(said, " fix: echo madvise | sudo tee " HUGE "enabled\n");
    assert_int_equal(setenv("MOORAGE_HUGE_PAGES", "none", 1), 0);
    expect("huge_pages", "ok", "transparent: never", "\"fix\": null");
    put(HUGE "shmem_enabled", "always advise [never] deny\n");
    expect("huge_pages", "note", "transparent, in shared memory: never", "echo advise");
}

TEST(reserved_huge_pages_matter_when_asked_for)
{
    put("/proc/meminfo", MEMINFO "HugePages_Total: 512\nHugePages_Free: 100\n");
    expect("huge_pages", "note", "reserved: 100 free of 512", "MOORAGE_HUGE_PAGES=reserved");
    assert_int_equal(setenv("MOORAGE_HUGE_PAGES", "reserved", 1), 0);
    expect("huge_pages", "ok", "reserved: 100 free", "\"free_bytes\": 209715200");
    put("/proc/meminfo", MEMINFO "HugePages_Total: 512\nHugePages_Free: 0\n");
    expect("huge_pages", "problem", "reserved: 0 free", "sysctl vm.nr_hugepages");
}

TEST(the_tightest_cgroup_is_named)
{
    expect("cgroup", "ok", "no memory limit", "");
    put("/proc/self/cgroup", "0::/pod/box\n");
    put("/sys/fs/cgroup/pod/box/memory.max", "max\n");
    put("/sys/fs/cgroup/pod/box/cpu.max", "50000 100000\n");
    put("/sys/fs/cgroup/pod/memory.max", "4294967296\n");
    expect("cgroup", "ok", "4.00 GiB left of a memory limit of 4.00 GiB", "4294967296");
    expect("cpus", "ok", "1,", "");
    put("/sys/fs/cgroup/pod/memory.current", "4293918720\n");
    expect("cgroup", "warning", "1.00 MiB left",
           "echo 10G | sudo tee /sys/fs/cgroup/pod/memory.max");
}

TEST(numa_nodes_are_listed_and_tried)
{
    expect("numa", "ok", "one node", "");
    /* No machine that runs this has a node 1000, so the kernel refuses it. */
    put(NODES "online", "7,1000\n");
    put(NODES "node7/meminfo", "Node 7 MemTotal: 0 kB\n");
    put(NODES "node1000/meminfo", "Node 1000 MemTotal: 8388608 kB\nNode 1000 MemFree: 1024 kB\n");
    put(NODES "node1000/cpulist", "8-15\n");
    expect("numa", "ok", "nodes 7,1000", "");
    expect("numa", "warning", "node 1000: 1.00 MiB free of 8.00 GiB, CPUs 8-15", "SYS_NICE");
    assert_null(strstr(said, "node 7:"));
}

/* This lasts, and harms no other test. */
static void give_up(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    assert_int_equal(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective &= ~(1U << capability);
    sets[0].permitted &= ~(1U << capability);
    assert_int_equal(syscall(SYS_capset, &header, sets), 0);
}

static void put_closed(const char *name)
{
    char path[256];
    give_up(CAP_DAC_OVERRIDE);
    put(name, "");
    (void)snprintf(path, sizeof path, "%s%s", root, name);
    assert_int_equal(chmod(path, 0400), 0);
}

TEST(a_low_memlock_limit_is_a_warning)
{
    struct rlimit limit;
    give_up(CAP_IPC_LOCK);
    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    limit.rlim_cur = 4096;
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    expect("memlock", "warning", "a limit of 4.00 KiB", "--memlock=unlimited");
    put(PORT "state", "4: ACTIVE\n");
    expect("rdma", "warning", "a memlock limit of 4.00 KiB", "--memlock=unlimited");
}

TEST(rdma_nics_come_with_what_they_need)
{
    expect("rdma", "ok", "0 NICs", "");
    assert_null(strstr(said, "userfaultfd"));
    put(PORT "state", "4: ACTIVE\n");
    put(PORT "link_layer", "InfiniBand\n");
    put(PORT "rate", "200 Gb/sec (4X HDR)\n");
    expect("rdma", "ok", "mlx5_0 port 1: InfiniBand, 200 Gb/sec (4X HDR), ACTIVE", "");
    expect("rdma", "ok", "1 NIC", "\"cards\": 1");
    assert_contains(said, "\"userfaultfd is ");
    assert_contains(said, "\"libibverbs.so.1 ");
    expect("rdma", "warning", "there is no /dev/infiniband/uverbs*", "modprobe ib_uverbs");
    put("/dev/infiniband/uverbs0", "");
    put(PORT "state", "1: DOWN\n");
    expect("rdma", "note", "mlx5_0 port 1", "rdma link");
    assert_null(strstr(said, "uverbs"));
    put_closed("/dev/infiniband/uverbs1");
    expect("rdma", "warning", "this user may not read and write /dev/infiniband/uverbs1",
           "setfacl");
}

TEST(device_memory_needs_dmabuf_or_the_peer_module)
{
    doctor_devices devices = {.present = true, .peer_memory_fix = "load it"};
    posed = &devices;
    put(PORT "state", "4: ACTIVE\n");
    put("/proc/sys/kernel/osrelease", "5.4.0-150-generic\n");
    expect("rdma", "warning", "device memory: no peer", "exports no dma-buf");
    devices.export_dmabuf = true;
    expect("rdma", "warning", "device memory: no peer-memory module is seen, and dma-buf needs",
           "load it");
    put("/proc/sys/kernel/osrelease", "5.12.0\n");
    expect("rdma", "ok", "device memory: by dma-buf\"", "");
    put("/sys/module/nvidia_peermem/version", "550\n");
    expect("rdma", "ok", "device memory: by dma-buf, or the peer-memory module", "");
}

/* On a machine with no driver. */
static void need_bare_machine(void)
{
    examine_as(true);
    if (strstr(said, "no driver or device of") == NULL)
        skip();
}

TEST(an_amd_device_needs_rocm_and_its_device_files)
{
    need_bare_machine();
    put(PCI "0000:01:00.0/vendor", "0x1002\n");
    put(PCI "0000:01:00.0/class", "0x120000\n");
    put(PCI "0000:01:00.1/vendor", "0x1002\n");
    put(PCI "0000:01:00.1/class", "0x040300\n");
    expect("driver", "warning", "", "; 1 AMD device\"");
    expect("driver", "warning", "", "amdgpu-install");
    expect("driver", "warning", "there is no /dev/kfd, /dev/dri/renderD*", "--device /dev/kfd");
    put("/sys/module/amdgpu/initstate", "live\n");
    put_closed("/dev/kfd");
    examine_as(true);
    if (strstr(said, "hipErrorNoDevice") != NULL) /* this machine has the runtime */
        expect("driver", "problem", "the HIP runtime finds no device", "rocminfo");
    else
        expect("driver", "warning", "", "/opt/rocm/lib");
    expect("driver", "warning", "this user may not read and write /dev/kfd", "setfacl");
    assert_int_equal(setenv("MOORAGE_BACKEND", "hip", 1), 0);
    assert_int_equal(setenv("ROCR_VISIBLE_DEVICES", "3", 1), 0);
    expect("settings", "note", "ROCR_VISIBLE_DEVICES=3", "");
    expect("driver", "problem", "", "AMD device");
    assert_int_equal(output.counts[DOCTOR_PROBLEM], 1);
}

TEST(a_huawei_device_needs_cann_and_its_device_files)
{
    need_bare_machine();
    put(PCI "0000:02:00.0/vendor", "0x19e5\n");
    put(PCI "0000:02:00.0/class", "0x030000\n");
    expect("driver", "note", "no driver or device", "");
    put(PCI "0000:02:00.0/class", "0x120000\n");
    put("/usr/local/Ascend/driver/version.info", "Version=24.1.0\n");
    put("/dev/davinci_manager", "");
    put_closed("/dev/davinci2");
    put_closed("/dev/davinci3");
    expect("driver", "warning", "", "1 Huawei device; kernel module 24.1.0");
    expect("driver", "warning", "", "set_env.sh");
    expect("driver", "warning", "there is no /dev/devmm_svm, /dev/hisi_hdc", "--device");
    expect("driver", "warning", "this user may not read and write /dev/davinci2, nor 1 more", "");
}

TEST(a_setting_that_would_be_refused_is_a_problem)
{
    assert_int_equal(setenv("MOORAGE_BACKEND", "abacus", 1), 0);
    expect("settings", "problem", "no backend is named \\\"abacus\\\"", "moor_open fails");
    assert_int_equal(setenv("MOORAGE_LIMIT", "lots", 1), 0);
    expect("settings", "problem", "MOORAGE_LIMIT is", "");
    assert_int_equal(output.counts[DOCTOR_PROBLEM], 1);
}

TEST(a_missing_driver_matters_more_beside_a_device)
{
    need_bare_machine();
    expect("driver", "note", "no driver or device", "\"fix\": null");
    put(PCI "0000:01:00.0/vendor", "0x10de\n");
    put(PCI "0000:01:00.0/class", "0x030200\n");
    expect("driver", "warning", "the NVIDIA driver is not installed", "install nvidia-driver");
    put("/sys/module/nvidia/version", "550.54.15\n");
    expect("driver", "warning", "the NVIDIA driver is not installed", "--gpus all");
    assert_int_equal(setenv("MOORAGE_BACKEND", "cuda", 1), 0);
    expect("driver", "problem", "the NVIDIA driver is not installed", "kernel module 550.54.15");
}

TEST(devices_are_described_without_a_context)
{
    if (getenv("MOORAGE_TEST_BACKEND") == NULL)
        skip();
    test_rig rig =
        rig_open(&(mr_sim_options){.devices = 3, .capacity = 16 * MR_GIB, .isolated = 4});
    put("/sys/module/nvidia/version", "550.54.15\n");
    put("/proc/driver/nvidia/gpus/fffe:01:00.0/information", "Model: \t\t Test GPU\nIRQ: 1\n");
    expect("driver", "ok", "NVIDIA 550.54.15, with 3 devices", "cuda backend");
    expect("device", "ok", "1: Test GPU at fffe:01:00.0, 16.00 GiB", "\"peers\": 1");
    expect("device", "ok", "2: a GPU", "\"peers\": 0");
    put(NODES "online", "0-1\n");
    expect("numa", "warning", "the system does not say which node is nearest to device 0",
           "numactl");
    put(PORT "state", "4: ACTIVE\n");
    put("/proc/sys/kernel/osrelease", "6.1.0\n");
    expect("rdma", "ok", "device memory: by dma-buf", "");
    assert_int_equal(mr_sim_count(rig.sim).opened, 0);

    rig.stand_in->quirks.init_result = MR_CU_NO_DEVICE;
    assert_int_equal(setenv("CUDA_VISIBLE_DEVICES", "", 1), 0);
    expect("driver", "problem", "cuInit failed", "unset CUDA_VISIBLE_DEVICES");
    rig_finish(&rig);

    rig = rig_open(&(mr_sim_options){.no_mapping = true, .no_dmabuf = true});
    expect("rdma", "warning", "device memory: no peer", "modprobe nvidia-peermem");
    expect("device", "warning", "0: ", "segmented");
    rig_finish(&rig);
}

int main(void)
{
#define FAKED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        /* First, since a rig would strand the model that the stand-in makes without one. */
        FAKED(devices_are_described_without_a_context),
        FAKED(ram_is_measured),
        FAKED(transparent_huge_pages_come_with_their_switch),
        FAKED(reserved_huge_pages_matter_when_asked_for),
        FAKED(the_tightest_cgroup_is_named),
        FAKED(numa_nodes_are_listed_and_tried),
        FAKED(a_low_memlock_limit_is_a_warning),
        FAKED(rdma_nics_come_with_what_they_need),
        FAKED(device_memory_needs_dmabuf_or_the_peer_module),
        FAKED(an_amd_device_needs_rocm_and_its_device_files),
        FAKED(a_huawei_device_needs_cann_and_its_device_files),
        FAKED(a_setting_that_would_be_refused_is_a_problem),
        FAKED(a_missing_driver_matters_more_beside_a_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
