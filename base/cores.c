#include "base/cores.h"

#include "base/numbers.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int qt_allowed_cores(void) {
    cpu_set_t mask[8]; // 8,192 processors, the most that Linux is built for
    if (sched_getaffinity(0, sizeof mask, mask) == 0)
        return CPU_COUNT_S(sizeof mask, mask);
    return (int)qt_max(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

// The first two numbers of a file. What is absent, or is a word such as "max", gives 0.
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
    char line[64] = "";
    FILE *file = open_in(folder, name);
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    char *rest = NULL;
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static int cores_of_group(const char *folder, bool is_v2) {
    int64_t quota[2];
    int64_t period[2];
    read_numbers(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", quota);
    period[0] = quota[1];
    if (!is_v2)
        read_numbers(folder, "cpu.cfs_period_us", period);
    return quota[0] > 0 && period[0] > 0 ? (int)qt_min((quota[0] - 1) / period[0] + 1, INT_MAX) : 0;
}

static int mebibytes_of_group(const char *folder, bool is_v2) {
    int64_t bytes[2];
    read_numbers(folder, is_v2 ? "memory.max" : "memory.limit_in_bytes", bytes);
    return (int)qt_min(qt_max(bytes[0], 0) >> 20, INT_MAX);
}

typedef struct controller {
    const char *name;
    int (*quota_of_group)(const char *folder, bool is_v2);
} controller;

static int tighter(int a, int b) {
    return a && (!b || a < b) ? a : b;
}

static bool lists(controller c, char *names) {
    for (const char *name; (name = strsep(&names, ","));)
        if (!strcmp(name, c.name))
            return true;
    return false;
}

// The next field of a line of mountinfo, in which a space is written as \040.
static char *next_field(char **line) {
    char *field = *line ? strsep(line, " \n") : NULL;
    char *to = field;
    for (const char *from = field; from && (*to = *from); to++, from++)
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0'));
            from += 3;
        }
    return field;
}

// `mount` is a line of mountinfo: ID PARENT DEVICE TOP POINT OPTIONS... - TYPE SOURCE CONTROLLERS. It shows
// the groups from TOP down, and the quota of each binds all below it.
static int quota_in_mount(controller c, const char *root, char *mount, const char *group, bool is_v2) {
    char *tail = strstr(mount, " - ");
    if (!tail)
        return 0;
    *tail = '\0';
    tail += strlen(" - ");
    const char *type = next_field(&tail);
    next_field(&tail);
    if (strcmp(type, is_v2 ? "cgroup2" : "cgroup") != 0 || (!is_v2 && !lists(c, next_field(&tail))))
        return 0;
    for (int i = 0; i < 3; i++)
        next_field(&mount);
    const char *top = next_field(&mount);
    const char *point = next_field(&mount);
    if (!point)
        return 0;
    size_t hidden = strcmp(top, "/") ? strlen(top) : 0;
    if (strncmp(group, top, hidden) != 0 || (group[hidden] && group[hidden] != '/'))
        return 0;
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s%s", root, point, group + hidden) >= (int)sizeof folder)
        return 0;
    char *below_point = folder + strlen(root) + strlen(point);
    int quota = c.quota_of_group(folder, is_v2);
    for (char *slash; (slash = strrchr(below_point, '/'));) {
        *slash = '\0';
        quota = tighter(quota, c.quota_of_group(folder, is_v2));
    }
    return quota;
}

static int quota_in_hierarchy(controller c, const char *root, const char *group, bool is_v2) {
    FILE *mounts = open_in(root, "proc/self/mountinfo");
    if (!mounts)
        return 0;
    int quota = 0;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, mounts) > 0;)
        quota = tighter(quota, quota_in_mount(c, root, line, group, is_v2));
    free(line);
    fclose(mounts);
    return quota;
}

static int quota_of(controller c, const char *root) {
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups)
        return 0;
    int quota = 0;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, groups) > 0;) {
        char *rest = line; // ID:CONTROLLERS:GROUP, with no controllers for v2
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        bool is_v2 = group && !*controllers;
        if (is_v2 || (group && lists(c, controllers)))
            quota = tighter(quota, quota_in_hierarchy(c, root, group, is_v2));
    }
    free(line);
    fclose(groups);
    return quota;
}

int qt_quota_cores(const char *root) {
    return quota_of((controller){"cpu", cores_of_group}, root);
}

uint64_t qt_allowed_memory(const char *root) {
    int64_t physical = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >> 20;
    int mebibytes = tighter(quota_of((controller){"memory", mebibytes_of_group}, root),
                            (int)qt_min(qt_max(physical, 0), INT_MAX));
    return (uint64_t)(mebibytes ? mebibytes : INT_MAX) << 20;
}
