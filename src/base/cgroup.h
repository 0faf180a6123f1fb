/* The CPU quota of a Linux container. Only os.c and its test include this. */
#ifndef SWIGLU_BASE_CGROUP_H
#define SWIGLU_BASE_CGROUP_H

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"

enum { CGROUP_PATH_BYTES = 1024 };

/* A file that cannot be read is empty. stdio would allocate. */
static inline void read_kernel_file(const char *path, char *text, size_t capacity) {
    size_t filled = 0;
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        for (ssize_t n; (n = read(file, text + filled, capacity - 1 - filled)) > 0;)
            filled += (size_t)n;
        close(file);
    }
    text[filled] = '\0';
}

/* The file's first two numbers. What is missing or is a word, such as "max", gives 0. */
static inline void read_cgroup_numbers(const char *folder, const char *name, long long numbers[2]) {
    char path[CGROUP_PATH_BYTES];
    char text[64] = "";
    if (snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path)
        read_kernel_file(path, text, sizeof text);
    char *rest;
    numbers[0] = strtoll(text, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static inline size_t quota_of_cgroup(const char *folder, bool version_2) {
    long long quota[2];
    long long period[2];
    read_cgroup_numbers(folder, version_2 ? "cpu.max" : "cpu.cfs_quota_us", quota);
    if (version_2)
        period[0] = quota[1];
    else
        read_cgroup_numbers(folder, "cpu.cfs_period_us", period);
    return quota[0] > 0 && period[0] > 0 ? (size_t)((quota[0] - 1) / period[0] + 1) : SIZE_MAX;
}

/* The least quota of a group and its ancestors. A container may be told the host's path for its
 * group, yet have only that group mounted: the walk then finds it at the top. */
static inline size_t quota_along_cgroups(const char *root, const char *mount, const char *group) {
    char folder[CGROUP_PATH_BYTES];
    if (snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s/%s", root, mount, group) >=
        (int)sizeof folder)
        return SIZE_MAX;
    const char *top = folder + strlen(folder) - strlen(group) - 1;
    size_t least = SIZE_MAX;
    for (char *slash; (slash = strrchr(folder, '/')) >= top;) {
        least = min_size(least, quota_of_cgroup(folder, !*mount));
        *slash = '\0';
    }
    return least;
}

static inline bool names_cpu_controller(const char *list) {
    for (const char *at = list; (at = strstr(at, "cpu")); at++)
        if ((at == list || at[-1] == ',') && (at[3] == ',' || at[3] == '\0')) return true;
    return false;
}

/* In whole CPUs, rounded up, or SIZE_MAX. `root` is put before every path. */
static inline size_t cgroup_cpu_quota(const char *root) {
    char groups[4 * CGROUP_PATH_BYTES];
    char path[CGROUP_PATH_BYTES];
    (void)snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    read_kernel_file(path, groups, sizeof groups);
    size_t least = quota_along_cgroups(root, "", "/");
    /* Each line is id:controllers:group, and version 2's has no controllers. */
    for (char *line = groups, *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        if (*controllers && !names_cpu_controller(controllers)) continue;
        least = min_size(least, quota_along_cgroups(root, controllers, group));
        if (*controllers) least = min_size(least, quota_along_cgroups(root, "cpu", group));
    }
    return least;
}

#endif
