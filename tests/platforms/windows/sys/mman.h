/* Anonymous mappings as the tests use them: reserved whole, and then opened in parts. */
#ifndef TESTS_PLATFORMS_WINDOWS_MMAN_H
#define TESTS_PLATFORMS_WINDOWS_MMAN_H

#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#undef far
#undef FAR

enum { PROT_NONE, PROT_READ, PROT_WRITE };
#define MAP_FAILED NULL
#define sysconf(name) 4096
#define mmap(address, bytes, ...) VirtualAlloc(address, bytes, MEM_RESERVE, PAGE_NOACCESS)
#define munmap(address, bytes) VirtualFree(address, 0, MEM_RELEASE)

static inline int mprotect(void *address, size_t bytes, int protection) {
    const DWORD access = protection & PROT_WRITE ? PAGE_READWRITE
                         : protection            ? PAGE_READONLY
                                                 : PAGE_NOACCESS;
    DWORD earlier;
    return VirtualAlloc(address, bytes, MEM_COMMIT, access) &&
                   VirtualProtect(address, bytes, access, &earlier)
               ? 0
               : -1;
}

#endif
