/* CPU quotas, read from mock files in a temporary folder. */
#define _GNU_SOURCE
#include <ftw.h>
#include <sys/stat.h>

#include "base/cgroup.h"

/* The library and the tests each have these two. */
#define bits_of tests_bits_of
#define float_of tests_float_of
#include "support/check.h"

typedef struct machine {
    size_t cpus;
    const char *groups;
    const char *files[4][2]; /* a path below /sys/fs/cgroup, and its text */
} machine;

static const machine machines[] = {
    {SIZE_MAX, "", {{0}}},
    {SIZE_MAX, "0::/\n", {{"cpu.max", "max 100000\n"}}},
    {SIZE_MAX, "nonsense\n0::/a\n", {{"cpu.max", "5 0\n"}, {"a/cpu.max", ""}}},
    {2, "0::/\n", {{"cpu.max", "200000 100000\n"}}},
    {2, "", {{"cpu.max", "150000 100000\n"}}},
    {1, "0::/\n", {{"cpu.max", "1000 100000\n"}}},
    {3, "0::/a/b:c\n", {{"a/b:c/cpu.max", "30000 10000\n"}, {"a/cpu.max", "50000 10000\n"}}},
    {4, "0::/a/b\n", {{"a/b/cpu.max", "max 10000\n"}, {"a/cpu.max", "40000 10000\n"}}},
    {SIZE_MAX, "1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "10\n"}}},
    {5,
     "3:cpuset:/\n2:cpuacct,cpu:/docker/id\n0::/\n",
     {{"cpu/cpu.cfs_quota_us", "50\n"}, {"cpu/cpu.cfs_period_us", "10\n"}}},
    {6,
     "3:cpuset:/b\n2:cpu,cpuacct:/a\n",
     {{"cpu,cpuacct/a/cpu.cfs_quota_us", "60\n"},
      {"cpu,cpuacct/a/cpu.cfs_period_us", "10\n"},
      {"cpu/b/cpu.cfs_quota_us", "10\n"},
      {"cpu/b/cpu.cfs_period_us", "10\n"}}},
};

static void write_mock(const char *root, const char *folder, const char *name, const char *text) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s/%s", root, folder, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_that(file, "cannot write %s", path);
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *at) {
    (void)about;
    (void)kind;
    (void)at;
    return remove(path);
}

TEST(the_least_quota_of_either_version_counts) {
    for (size_t i = 0; i < COUNT(machines); i++) {
        const machine *m = &machines[i];
        char root[] = "cgroups-XXXXXX";
        assert_non_null(mkdtemp(root));
        write_mock(root, "proc/self", "cgroup", m->groups);
        for (size_t f = 0; f < COUNT(m->files) && m->files[f][0]; f++)
            write_mock(root, "sys/fs/cgroup", m->files[f][0], m->files[f][1]);
        const size_t cpus = cgroup_cpu_quota(root);
        nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        assert_that(cpus == m->cpus, "machine %zu has %zu CPUs, not %zu", i, cpus, m->cpus);
    }
}

int main(void) { return RUN_TESTS(CASE(the_least_quota_of_either_version_counts)); }
