#include "file.h"

#include "refusal.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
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

void release_pages(byte_span part) {
    const size_t lead = (uintptr_t)part.data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(part.data - lead), lead + part.size, MADV_DONTNEED);
}

bool refuse_foreign(byte_span file, const char *formats) {
    static const struct {
        const char *start, *what;
    } kinds[] = {
        {"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the model"},
        {"PK\x03\x04", "a zip archive, such as a PyTorch .bin or .pth"},
        {"<!doctype", "a web page"},
        {"<html", "a web page"},
        {"tjgg", "in the GGML format that GGUF replaced"},
    };
    if (file.size == 0) return REFUSE("the file is empty");
    size_t at = 0;
    while (at < file.size && isspace(file.data[at])) at++;
    for (size_t i = 0; i < sizeof kinds / sizeof kinds[0]; i++) {
        const size_t length = strlen(kinds[i].start);
        if (file.size - at >= length &&
            strncasecmp((const char *)file.data + at, kinds[i].start, length) == 0)
            return REFUSE("it is not a %s file, but %s", formats, kinds[i].what);
    }
    if (file.size <= 8)
        return REFUSE("it is truncated, or not a %s file: it has only %zu bytes", formats,
                      file.size);
    return REFUSE("it is not a %s file", formats);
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
