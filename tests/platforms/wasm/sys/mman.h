/* WebAssembly cannot protect a page, so only their canaries guard the tests' buffers there. */
#ifndef TESTS_PLATFORMS_WASM_MMAN_H
#define TESTS_PLATFORMS_WASM_MMAN_H

#include <stdlib.h>
#include <unistd.h>

enum { PROT_NONE, PROT_READ, PROT_WRITE };
#define MAP_FAILED NULL
#define sysconf(name) 4096
#define mmap(address, bytes, ...) aligned_alloc(4096, bytes)
#define munmap(address, bytes) free(address)
#define mprotect(address, bytes, protection) 0

#endif
