#include "file.h"

#include "refusal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool cannot(const char *verb, const char *path) {
    return REFUSE("cannot %s %s: %s", verb, path, strerror(errno));
}

static bool map_descriptor(int descriptor, const char *path, byte_span *file) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return cannot("read", path);
    if (S_ISDIR(status.st_mode)) return REFUSE("%s is a folder, not a file", path);
    if (!S_ISREG(status.st_mode)) return REFUSE("%s is a pipe or a device, not a file", path);
    if (status.st_size == 0) return true;
    const void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) return cannot("map", path);
    *file = (byte_span){data, (size_t)status.st_size};
    return true;
}

bool map_file(const char *path, byte_span *file) {
    *file = (byte_span){0};
    const int descriptor = open(path, O_RDONLY | O_NONBLOCK); /* never wait for a pipe's writer */
    if (descriptor < 0) return cannot("open", path);
    const bool mapped = map_descriptor(descriptor, path, file);
    close(descriptor);
    return mapped;
}

void unmap_file(byte_span *file) {
    if (file->size) munmap((void *)file->data, file->size);
    *file = (byte_span){0};
}

static bool write_and_close(FILE *stream, const void *data, size_t size) {
    const bool written = fwrite(data, 1, size, stream) == size;
    return fclose(stream) == 0 && written;
}

bool replace_file(const char *path, const void *data, size_t size) {
    struct stat status;
    if (is_same_file(path, "/dev/stdout")) /* which the shell may have opened for appending */
        return (fwrite(data, 1, size, stdout) == size && fflush(stdout) == 0) ||
               cannot("write", path);
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        FILE *stream = fopen(path, "wb");
        return (stream && write_and_close(stream, data, size)) || cannot("write", path);
    }
    char resolved[PATH_MAX], draft[PATH_MAX + 32];
    const char *target = realpath(path, resolved) ? resolved : path; /* a link stays a link */
    (void)snprintf(draft, sizeof draft, "%s.%ld.part", target, (long)getpid());
    FILE *stream = fopen(draft, "wbx");
    if (!stream) return cannot("write", path);
    if (write_and_close(stream, data, size) && rename(draft, target) == 0) return true;
    cannot("write", path);
    unlink(draft);
    return false;
}

bool is_same_file(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}
