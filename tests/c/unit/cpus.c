/* CPU affinity, and the limits of cgroups, which are read from made-up files. */
#include "support/test.h"

#include "linux/cgroup.h"
#include "linux/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define V2_MOUNT "30 25 0:26 / v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_MOUNT "31 25 0:27 / v1 rw - cgroup cgroup rw,cpuacct,cpu\n"
#define OTHER_MOUNTS                                                                               \
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n32 25 0:28 / sets rw - cgroup cgroup rw,cpuset\n"

/* Writes a file under the current folder, making the folders on its way. */
static void put(const char *path, const char *text)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static int cpus_for(const char *groups, const char *mounts)
{
    put("cgroup", groups);
    put("mountinfo", mounts);
    return covey__cgroup_cpus("cgroup", "mountinfo");
}

TEST(a_version_2_quota_is_rounded_up)
{
    static const struct {
        const char *setting;
        int cpus;
    } cases[] = {
        {"200000 100000\n", 2},    {"200001 100000\n", 3}, {"1000 100000\n", 1},
        {"max 100000\n", INT_MAX}, {"", INT_MAX},          {"100000 0\n", INT_MAX},
        {"100000\n", INT_MAX},     {"rubbish", INT_MAX},   {"99999999999999999999 1\n", INT_MAX},
    };
    enter_scratch_folder();
    for (size_t i = 0; i < COUNT(cases); i++) {
        put("v2/job/cpu.max", cases[i].setting);
        assert_int_equal(cpus_for("0::/job\n", OTHER_MOUNTS V2_MOUNT), cases[i].cpus);
    }
}

TEST(the_tightest_quota_up_the_hierarchy_counts)
{
    enter_scratch_folder();
    put("cpu.max", "100000 100000\n");
    put("v2/a/cpu.max", "300000 100000\n");
    put("v2/a/b/cpu.max", "max 100000\n");
    put("v2/a/b/c/cpu.max", "800000 100000\n");
    put("v2/a/sibling/cpu.max", "100000 100000\n");
    assert_int_equal(cpus_for("0::/a/b/c\n", V2_MOUNT), 3);
    put("v2/cpu.max", "200000 100000\n");
    assert_int_equal(cpus_for("0::/a/b/c\n", V2_MOUNT), 2);
    assert_int_equal(cpus_for("0::/\n", V2_MOUNT), 2);
}

TEST(a_version_1_quota_comes_from_the_cpu_controller)
{
    const char *groups = "5:cpuset:/job\n4:cpuacct,cpu:/job/step\n1:name=systemd:/job\n";
    enter_scratch_folder();
    put("sets/job/cpu.cfs_quota_us", "100000\n");
    put("sets/job/cpu.cfs_period_us", "100000\n");
    put("v1/job/step/cpu.cfs_quota_us", "-1\n");
    put("v1/job/step/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cpus_for(groups, OTHER_MOUNTS V1_MOUNT), INT_MAX);
    put("v1/job/cpu.cfs_quota_us", "175000\n");
    put("v1/job/cpu.cfs_period_us", "50000\n");
    assert_int_equal(cpus_for(groups, OTHER_MOUNTS V1_MOUNT), 4);

    put("v2/job/cpu.max", "300000 100000\n");
    assert_int_equal(cpus_for("4:cpu:/job\n0::/job\n", V1_MOUNT V2_MOUNT), 3);
}

TEST(a_container_sees_its_own_group_at_the_mount)
{
    const char *mounts = "30 25 0:26 /docker/ab v2 ro - cgroup2 cgroup2 rw\n";
    enter_scratch_folder();
    put("v2/cpu.max", "500000 100000\n");
    put("v2/inner/cpu.max", "400000 100000\n");
    assert_int_equal(cpus_for("0::/docker/ab\n", mounts), 5);
    assert_int_equal(cpus_for("0::/docker/ab/inner\n", mounts), 4);
    assert_int_equal(cpus_for("0::/docker/abc\n", mounts), INT_MAX);
}

TEST(cgroup_paths_may_hold_spaces_and_colons)
{
    enter_scratch_folder();
    put("my groups/a:b c/cpu.max", "600000 100000\n");
    assert_int_equal(cpus_for("0::/a:b c\n", "30 25 0:26 / my\\040groups rw - cgroup2 none rw\n"),
                     6);
}

TEST(missing_or_garbled_cgroup_files_mean_no_quota)
{
    enter_scratch_folder();
    put("v2/cpu.max", "100000 100000\n");
    assert_int_equal(covey__cgroup_cpus("missing", "missing"), INT_MAX);
    assert_int_equal(cpus_for("\n0\n0:\n", V2_MOUNT), INT_MAX);
    assert_int_equal(cpus_for("0::/\n", "\n - \n30 25 - cgroup2\n1 - cgroup2 none rw\n"), INT_MAX);
    assert_int_equal(covey__cgroup_cpus("cgroup", "missing"), INT_MAX);
}

TEST(cpu_affinity_bounds_the_default)
{
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    assert_in_range(covey__usable_cpus(), 1, CPU_COUNT(&allowed));
    use_one_cpu();
    assert_int_equal(covey__usable_cpus(), 1);
}

static uint64_t memory_for(const char *groups, const char *mounts)
{
    put("cgroup", groups);
    put("mountinfo", mounts);
    return covey__cgroup_memory("cgroup", "mountinfo");
}

TEST(the_tightest_memory_limit_counts_in_either_version)
{
    const char *mounts = V1_MOUNT V2_MOUNT "33 25 0:29 / mem rw - cgroup cgroup rw,memory\n";
    enter_scratch_folder();
    put("v2/a/b/memory.max", "max\n");
    assert_int_equal(memory_for("0::/a/b\n", mounts), UINT64_MAX);
    put("v2/a/memory.max", "6442450944\n");
    assert_int_equal(memory_for("0::/a/b\n", mounts), UINT64_C(6) << 30);

    put("mem/memory.limit_in_bytes", "9223372036854771712\n");
    put("mem/job/memory.limit_in_bytes", "268435456\n");
    put("v1/job/memory.limit_in_bytes", "4096\n");
    assert_int_equal(memory_for("4:memory:/job\n3:cpu:/job\n0::/\n", mounts), 256 << 20);
}
